"""Saving or gathering a PCA model whose arrays over the features are divided among the ranks."""

import numpy as np

from mpipca.arrays import DOUBLE
from mpipca.engine.runtime import Runtime
from mpipca.errors import require
from mpipca.models.pca import PCAModel
from mpipca.options import PathLike
from mpipca.pca.components.divided import DividedComponents
from mpipca.storage.rows import OutputArray, writing_rows
from mpipca.units import format_size

_OTHER_ARRAYS = 4  # over the features, besides the components


def save(runtime: Runtime, outline: PCAModel, components: DividedComponents, path: PathLike) -> None:
    """Collective: each rank writes its own features' parts of an ordinary model file."""
    document = outline._document()
    d = outline._preparation.features.count
    arrays = {}
    for name, shape in components.shapes.items():
        dtype = np.dtype(bool) if name == "feature_mask" else DOUBLE
        arrays[name] = OutputArray(shape, dtype, transposed=(*shape, d) if shape else None)
    document.arrays = {name: array for name, array in document.arrays.items() if name not in arrays}
    with (
        runtime.group.clock.phase("write"),
        writing_rows(runtime.group, path, d, arrays, document.write_into) as writer,
    ):
        components.write(writer)


def require_room(k: int, d: int, memory: int) -> None:
    """Refuse to give a rank with so much memory a whole model of k components and d features."""
    size = DOUBLE.itemsize * (k + _OTHER_ARRAYS) * d
    require(
        size <= memory,
        f"Every rank would get the whole model, which takes {format_size(size)}. Give --memory "
        f"{format_size(size)} or more, or fit with the command line, which saves the model in parts.",
    )


def gathered(outline: PCAModel, components: DividedComponents) -> PCAModel:
    """Collective: the whole model, on every rank."""
    require_room(outline._k, outline._preparation.features.count, components.data.workload.memory)
    return components.completed(outline)
