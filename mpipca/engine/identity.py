"""Recognizing the same data and options again, for checkpoints and summaries."""

import hashlib
import os
from collections.abc import Sequence
from typing import Any

from mpipca.arrays import to_json
from mpipca.declaring import Options
from mpipca.engine.dataset import Dataset
from mpipca.engine.derived import all_weights
from mpipca.preparation.steps.regression import Regress
from mpipca.sources.base import Source

_PROBES = 32  # pieces of a file that its fingerprint covers. Stored summaries rest on both numbers
_PROBE_BYTES = 2**15


def open_journal(data: Dataset, command: str, groups: Sequence[Options], **digests: str | None) -> None:
    """Collective: take up the job's checkpoint, if it was made for this data and these groups of options.

    `digests` stand for further options that name arrays.
    """
    if data.options.checkpoint is None:
        return
    source = data.source
    stored = data.preparation.stored()
    weights = all_weights(data)
    parts = [(_array_name(part), start, stop) for part, start, stop in source.pieces(0, source.n_rows)]
    files = [(stamp.size, stamp.modified) for stamp in source.stamps if not stamp.is_external]
    external = [(stamp.size, stamp.modified) for stamp in source.stamps if stamp.is_external]
    identity = digests | {
        "command": command,
        "data": _digest([parts, files]),
        "external_data": _digest(external),
        "n_rows": source.n_rows,
        "columns": _digest(stored["feature_index"]),
        "feature_weights": _digest(stored.get("feature_weights")),
        "row_weights": None if weights is None else hashlib.sha256(weights.data).hexdigest()[:24],
        "dates": stored.get("group_dates") or data.preparation[Regress].time_label,
    }
    defaults: dict[str, Any] = {"row_weights": None, "dates": None}
    for group in (*groups, data.options):
        for name, declared in group.declared().items():
            if declared.identifies:
                defaults[name] = declared.usual if declared.default is None else declared.default
                identity[name] = defaults[name] if getattr(group, name) is None else getattr(group, name)
    data.journal.open(identity, defaults)


def origins(source: Source) -> list[dict[str, Any]]:
    """Where a source's rows come from, in terms that survive moving and copying the files."""
    pieces = source.pieces(0, source.n_rows)
    return [{"name": part.name, "fingerprint": _fingerprint(part), "rows": rows} for part, *rows in pieces]


def _fingerprint(part: Source) -> str | None:
    """A digest of an array's name and of its files' contents."""
    contents = [_contents(stamp.path) for stamp in part.stamps if not stamp.is_external]
    return _digest([_array_name(part), contents])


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
