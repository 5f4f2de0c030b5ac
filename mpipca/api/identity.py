"""Recognizing the same data and options again, for checkpoints and summaries."""

import hashlib
import os
from typing import Any

from mpipca.api.session import Session
from mpipca.engine.dataset import Dataset
from mpipca.sources.base import Source
from mpipca.storage.documents import to_json

_PROBES, _PROBE_BYTES = 32, 2**15
# A resumed job may change these: they alter how long it goes on or what is done with the result.
_FREE_OPTIONS = ("whiten", "max_passes")


def open_journal(session: Session, data: Dataset, command: str, options: dict[str, Any]) -> None:
    if session.options.checkpoint is None:
        return
    source, preparation = data.source, data.preparation
    parts = [(_array_name(part), start, stop) for part, start, stop in source.pieces(0, source.n_rows)]
    identity = {
        "command": command,
        "data": _digest(
            [parts, [(stamp.size, stamp.modified) for stamp in source.stamps if not stamp.is_external]]
        ),
        "external_data": _digest(
            [(stamp.size, stamp.modified) for stamp in source.stamps if stamp.is_external]
        ),
        "n_rows": source.n_rows,
        "columns": _digest(preparation.feature_index),
        "feature_weights": _digest(preparation.feature_weights),
        **{
            name: getattr(preparation, name)
            for name in ("sample_axis", "normalize_total", "log1p", "missing")
        },
        **{name: value for name, value in options.items() if name not in _FREE_OPTIONS},
        "seed": session.options.seed,
        "precision": session.options.precision,
    }
    session.journal.open(identity)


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
    return part.name.rpartition(":")[2] if ":" in part.name else ""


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
