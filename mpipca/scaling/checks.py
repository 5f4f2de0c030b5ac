"""Whether a point's answer is right: by the generator's known answer, or by another run on the same data."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mpipca.scaling.study import Point, Study
from mpipca.storage import documents

_SAME_VARIANCE = 1e-4
_SAME_INERTIA = 0.02  # rounding may lead k-means to another, equally good, optimum


def against_generator(study: Study, data: Path, record: dict[str, Any]) -> bool | None:
    """Whether a fit found the generator's answer, within sampling error; None if that is not known."""
    if not study.has_known_answer:
        return None
    known = documents.load(data, "data", only=("truth/",))
    n = record["n_samples"]
    d = record["n_features"]
    if "msd" in record:
        expected = known.arrays["truth/msd"] * (1 - record["n_clusters"] / n)
        excess = record["msd"] / expected - 1
        slack = _SAME_INERTIA + 8 / np.sqrt(n * d)
        blobs_overlap = d < 8  # and then the best clustering beats the generator's
        return bool(excess < slack and (blobs_overlap or excess > -slack))
    truth = np.full(d, known.attributes["noise"] ** 2)
    truth[: len(known.arrays["truth/explained_variance"])] = known.arrays["truth/explained_variance"]
    found = np.array(record["explained_variance"])
    expected = truth[: len(found)]
    tails = np.cumsum(truth[::-1])[::-1][: len(found)] / n
    slack = 8 * expected / np.sqrt(n) + 2 * np.sqrt(expected * tails) + 2 * tails
    return bool((np.abs(found - expected) <= slack).all())


def agree(record: dict[str, Any], reference: dict[str, Any]) -> bool:
    """Whether two run records on the same data have the same answer."""
    name, tolerance = ("msd", _SAME_INERTIA) if "msd" in record else ("explained_variance", _SAME_VARIANCE)
    mine = np.array(record[name])
    theirs = np.array(reference[name])
    return mine.shape == theirs.shape and bool(np.allclose(mine, theirs, tolerance, 1e-12 * theirs.max()))


def reference_layout(study: Study, point: Point) -> Point | None:
    """The ranks and threads of an untimed run that checks a point, if nothing else can."""
    peers = [other for other in study.points if (other.rows, other.features) == (point.rows, point.features)]
    if study.has_known_answer or len(peers) > 1 or point.cores == 1:
        return None
    if point.ranks == 1:
        return replace(point, threads=point.threads // 2)
    return replace(point, ranks=max(point.nodes, point.ranks // 2))
