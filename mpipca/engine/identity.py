"""Recognizing the same data and options again, for checkpoints and summaries."""

import hashlib
import os
from typing import Any

from mpipca.arrays import to_json
from mpipca.engine.dataset import Dataset
from mpipca.engine.runtime import Runtime
from mpipca.options import ReadOptions
from mpipca.sources.base import Source

_PLAIN = ReadOptions()
_PROBES, _PROBE_BYTES = 32, 2**15
# A resumed job may change these: they alter how long it goes on or what is done with the result.
_FREE_OPTIONS = ("whiten", "max_passes", "rotate")
_READING = (
    *("format", "header", "delimiter", "decimal", "skip_lines", "comment", "encoding", "ignore_valid_range"),
    *(
        "join",
        "select",
        "min_genes",
        "min_cells",
        "normalize_rows",
        "variable_genes",
        "center_by",
        "detrend",
        "clip",
    ),
)


def open_journal(
    runtime: Runtime, data: Dataset, command: str, read: ReadOptions, options: dict[str, Any]
) -> None:
    if runtime.options.checkpoint is None:
        return
    source, stored = data.source, data.preparation.stored()
    parts = [(_array_name(part), start, stop) for part, start, stop in source.pieces(0, source.n_rows)]
    files = [(stamp.size, stamp.modified) for stamp in source.stamps if not stamp.is_external]
    external = [(stamp.size, stamp.modified) for stamp in source.stamps if stamp.is_external]
    identity = {
        "command": command,
        "data": _digest([parts, files]),
        "external_data": _digest(external),
        "n_rows": source.n_rows,
        "columns": _digest(stored["feature_index"]),
        "feature_weights": _digest(stored["feature_weights"]),
        **{name: stored[name] for name in ("sample_axis", "normalize_total", "log1p", "missing")},
        "reading": {
            name: value for name in _READING if (value := getattr(read, name)) != getattr(_PLAIN, name)
        }
        or None,
        "row_weights": hashlib.sha256(data.all_weights().data).hexdigest()[:24]
        if source.is_weighted
        else None,
        **{name: value for name, value in options.items() if name not in _FREE_OPTIONS},
        "seed": runtime.options.seed,
        "precision": runtime.options.precision,
    }
    runtime.journal.open(identity)


def origins(source: Source) -> list[dict[str, Any]]:
    """Where a source's rows come from, in terms that survive moving and copying the files."""
    return [
        {
            "name": part.name,
            "fingerprint": _digest(
                [_array_name(part), [_contents(stamp.path) for stamp in part.stamps if not stamp.is_external]]
            ),
            "rows": [start, stop],
        }
        for part, start, stop in source.pieces(0, source.n_rows)
    ]


def _array_name(part: Source) -> str:
    return (part.name.rpartition(":")[2] if ":" in part.name else "") + part.variant


def _contents(path: str) -> str:
    """A hash of the size and of evenly spread pieces: of all of a small file."""
    size = os.path.getsize(path)
    digest = hashlib.sha256(str(size).encode())
    with open(path, "rb") as file:
        for probe in range(_PROBES):
            file.seek(max(0, size - _PROBE_BYTES) * probe // (_PROBES - 1))
            digest.update(file.read(_PROBE_BYTES))
    return digest.hexdigest()


def _digest(value: object) -> str | None:
    return None if value is None else hashlib.sha256(to_json(value).encode()).hexdigest()[:24]
