"""A PCA model whose arrays over the features are spread over the ranks: saving it, or gathering it."""

import numpy as np

from mpipca.arrays import DOUBLE
from mpipca.engine.runtime import Runtime
from mpipca.engine.summaries import Gathered
from mpipca.errors import require
from mpipca.models.loading import with_features
from mpipca.models.pca import PCAModel
from mpipca.options import PathLike
from mpipca.pca.loadings import Loadings
from mpipca.storage.rows import Column, writing_rows
from mpipca.units import MIB, format_size

_BLOCK_BYTES = 4 * MIB
_OTHER_ARRAYS = 4  # over the features, besides the components


def save(runtime: Runtime, outline: PCAModel, loadings: Loadings, path: PathLike) -> None:
    """Collective: each rank writes its own features' parts of an ordinary model file."""
    data, document, d = loadings.data, outline._document(), loadings.data.source.n_rows
    columns = {}
    for name, shape in loadings.shapes.items():
        dtype = np.dtype(bool) if name == "feature_mask" else DOUBLE
        columns[name] = Column(shape, dtype, transposed=(*shape, d) if shape else None)
    document.arrays = {name: array for name, array in document.arrays.items() if name not in columns}
    with (
        runtime.group.clock.phase("write"),
        writing_rows(runtime.group, path, d, columns, document.write_into) as writer,
    ):
        data.map(loadings.of, writer, data.workload.rows_in(_BLOCK_BYTES))


def require_room(k: int, d: int, memory: int) -> None:
    size = DOUBLE.itemsize * (k + _OTHER_ARRAYS) * d
    require(
        size <= memory,
        f"Every rank would get the whole model, which takes {format_size(size)}. Give --memory "
        f"{format_size(size)} or more, or fit with the command line, which saves the model in parts.",
    )


def gathered(outline: PCAModel, loadings: Loadings) -> PCAModel:
    """Collective."""
    workload = loadings.data.workload
    require_room(outline._k, workload.n_rows, workload.memory)
    whole = Gathered(np.arange(workload.n_rows), loadings.of, DOUBLE, **loadings.shapes)
    rows = loadings.data.reduce(whole).state
    arrays = {name: rows[name].T > 0 if name == "feature_mask" else rows[name].T for name in loadings.shapes}
    return with_features(outline, arrays)
