"""Kaiser's varimax rotation (1958) of the loadings, which are the components times their deviations.

Each feature's loadings are first scaled to length 1. Each step then takes the orthogonal factor of the
criterion's gradient (k, k), which needs only sums over the features.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from mpipca.arrays import Array, State
from mpipca.engine.summaries import Greatest, Summed
from mpipca.errors import warn
from mpipca.models.pca import PCAModel
from mpipca.pca.components.divided import DividedComponents

_MOST_STEPS = 5000  # after which the rotation is given up with a warning
_SETTLED = 1e-13  # a step's gain, as a share of the criterion
_NEGLIGIBLE = 1e-12  # of the first deviation: a feature with smaller loadings holds only rounding

Total = Callable[..., State]  # gives a function's sum over all features, or its greatest entries


def of_whole(model: PCAModel) -> PCAModel:
    """On one rank: the rotated model, from one that has its components."""
    vectors = np.ascontiguousarray(np.nan_to_num(model.components.T))
    count = int(np.isfinite(model.mean).sum())
    return _rotated(model, count, lambda function, *_, **__: function(vectors, None), lambda value: value)


def of_divided(outline: PCAModel, components: DividedComponents) -> PCAModel:
    """Collective: the rotated model, from its outline and its divided components."""
    return _rotated(outline, components.n_kept, components.total, components.data.agreed)


def _rotated(model: PCAModel, count: int, total: Total, agreed: Callable[[Array], Array]) -> PCAModel:
    """The model with its rotation (k, k), by falling variance. `count` is the number of unmasked features."""
    deviations = np.sqrt(model.explained_variance)
    k = len(model.explained_variance)
    rotation = np.eye(k)
    criterion = 0.0

    def moments(vectors: Array, _: object) -> State:
        lengths = np.linalg.norm(vectors * deviations, axis=1, keepdims=True)
        unit = vectors * deviations / np.where(lengths > _NEGLIGIBLE * deviations[0], lengths, np.inf)
        rotated = unit @ rotation
        return {"cubes": unit.T @ (rotated * rotated * rotated), "products": unit.T @ rotated}

    for _ in range(_MOST_STEPS):
        sums = total(moments, Summed, cubes=(k, k), products=(k, k))
        squares = np.vecdot(rotation.T, sums["products"].T)
        left, sizes, right = np.linalg.svd(agreed(sums["cubes"] - sums["products"] * squares / count))
        before = criterion
        criterion = float(agreed(sizes.sum()))
        if criterion <= _SETTLED * count:  # every rotation is as good
            break
        rotation = agreed(left @ right)
        if abs(criterion - before) <= _SETTLED * criterion:
            break
    else:
        warn("The varimax rotation has not settled. Fewer components rotate more clearly.")

    def extremes(vectors: Array, _: object) -> State:
        rotated = vectors * deviations @ rotation
        return {"highest": rotated.max(axis=0), "lowest": -rotated.min(axis=0)}

    ends = total(extremes, Greatest, highest=k, lowest=k)
    variances = model.explained_variance @ rotation**2
    order = np.argsort(-variances, kind="stable")
    signed = rotation * np.where(ends["highest"] >= ends["lowest"], 1, -1)
    return replace(model, rotation=signed[:, order], rotated_variance=variances[order])
