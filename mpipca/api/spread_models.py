"""A PCA model whose arrays over the features are spread over the ranks: saving it, or gathering it."""

import numpy as np

from mpipca.arrays import DOUBLE
from mpipca.engine.runtime import Runtime
from mpipca.engine.summaries import Disjoint
from mpipca.errors import require
from mpipca.kernels.blocks import Block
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
    columns = {
        name: Column(
            shape,
            np.dtype(bool) if name == "feature_mask" else DOUBLE,
            transposed=(*shape, d) if shape else None,
        )
        for name, shape in loadings.shapes.items()
    }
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
    arrays = loadings.data.reduce(_Whole(loadings)).state
    masks = {name: array > 0 for name, array in arrays.items() if name == "feature_mask"}
    return with_features(outline, arrays | masks)


class _Whole(Disjoint):
    def __init__(self, loadings: Loadings) -> None:
        self._loadings, workload = loadings, loadings.data.workload
        self.state = {name: np.zeros((*shape, workload.n_rows)) for name, shape in loadings.shapes.items()}
        self.block_rows = workload.rows_in(_BLOCK_BYTES)

    def absorb(self, block: Block) -> None:
        for name, rows in self._loadings.of(block).items():
            self.state[name][..., block.rows[0] : block.rows[-1] + 1] = rows.T
