"""Dealing rows to ranks, and cutting a rank's slab into windows that respect the file's chunks."""

from mpipca.arrays import Span
from mpipca.sources.base import Source

_FEW_VALUES = 2**16  # a window is not cut below this


def deal(source: Source, pending: list[Span], rank: int, ranks: int) -> list[Span]:
    """One rank's contiguous part of the pending rows."""
    total = sum(stop - start for start, stop in pending)

    def edge(number: int) -> int:
        offset = total * number // ranks
        for start, stop in pending:
            if offset < stop - start:
                row = start + offset
                # With few chunks, whole ones would idle some ranks.
                if number and source.layout.chunk_rows * ranks <= total:
                    return source.chunk_start(min(row + source.layout.chunk_rows // 2, source.n_rows - 1))
                return row
            offset -= stop - start
        return source.n_rows

    return clipped(pending, edge(rank), edge(rank + 1))


def clipped(ranges: list[Span], low: int, high: int) -> list[Span]:
    """What the ranges have between `low` and `high`."""
    parts = ((max(start, low), min(stop, high)) for start, stop in ranges)
    return [(start, stop) for start, stop in parts if start < stop]


def windows(source: Source, slab: list[Span], rows: int) -> list[Span]:
    """Cut a slab into windows of at most so many rows, which end at the edges of chunks if they can.

    Where sparse rows are uneven, a window also has at most the usual number of values.
    """
    cuts = []
    for start, stop in slab:
        while start < stop:
            end = min(start + rows, stop)
            if source.layout.density is not None:
                usual_values = int(rows * source.layout.density * source.features.count)
                end = source.stop_within(start, end, max(_FEW_VALUES, usual_values))
            if end < stop and source.chunk_start(end) > start:
                end = source.chunk_start(end)
            cuts.append((start, end))
            start = end
    return cuts


def merged(ranges: list[Span]) -> list[Span]:
    """The ranges in order, with those that touch made one."""
    result: list[Span] = []
    for start, stop in sorted(ranges):
        if result and result[-1][1] >= start:
            result[-1] = result[-1][0], max(stop, result[-1][1])
        else:
            result.append((start, stop))
    return result


def complement(ranges: list[Span], n_rows: int) -> list[Span]:
    """The ranges of the other rows."""
    edges = [0, *(edge for span in merged(ranges) for edge in span), n_rows]
    return [(start, stop) for start, stop in zip(edges[::2], edges[1::2], strict=True) if start < stop]
