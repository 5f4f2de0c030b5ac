"""Making blocks: the one place that picks the class for a kind of values."""

from mpipca.arrays import Array, Matrix, is_sparse
from mpipca.kernels import compiled
from mpipca.kernels.blocks.base import Block
from mpipca.kernels.blocks.compiled_dense import CompiledDenseBlock
from mpipca.kernels.blocks.dense import DenseBlock
from mpipca.kernels.centering import Centering
from mpipca.kernels.scratch import Scratch
from mpipca.kernels.values.genotypes import Genotypes
from mpipca.kernels.values.residuals import Residuals
from mpipca.kernels.values.transposed import Transposed


def make_block(
    values: Matrix,
    rows: range | Array,
    centering: Centering,
    scratch: Scratch | None = None,
    weights: Array | None = None,
) -> Block:
    """The block of some values (n, d), whose rows have these n numbers and perhaps n weights."""
    block_class = _class_for(values, centering, is_weighted=weights is not None)
    return block_class(values, rows, centering, scratch or Scratch(), weights)


def transposed(values: Matrix, centering: Centering) -> Transposed:
    """The transpose of dense values after their centring. Nothing is computed or copied yet."""
    return Transposed(values, centering, _class_for(values, centering, is_weighted=False))


def with_row_weights(block: Block, weights: Array) -> Block:
    """The same rows with other weights."""
    return make_block(block.values, block.rows, block.centering, block.scratch, weights)


def with_other_values(block: Block, values: Matrix) -> Block:
    """A block of other values, with this one's row numbers, centring and weights."""
    return make_block(values, block.rows, block.centering, block.scratch, block.weights)


def folded_block(block: Block, folding: Matrix) -> Block:
    """The block of the centred rows times a sparse matrix (d, width)."""
    centering = Centering.none(folding.shape[1], block.centering.dtype)
    return make_block(block.times_sparse(folding), block.rows, centering, block.scratch, block.weights)


def _class_for(values: Matrix, centering: Centering, is_weighted: bool) -> type[Block]:
    """The sparse classes are imported late, since SciPy takes longer to load than many jobs to run."""
    if isinstance(values, Residuals):
        from mpipca.kernels.blocks.residuals import ResidualBlock

        return ResidualBlock
    if is_sparse(values):
        from mpipca.kernels.blocks.compiled_sparse import sparse_block_class

        return sparse_block_class()
    dense_class = CompiledDenseBlock if compiled.active() else DenseBlock
    stored = values.stored if isinstance(values, Transposed) else values
    if isinstance(stored, Genotypes) and not is_weighted:
        from mpipca.kernels.blocks.genotypes import genotype_block_class

        return genotype_block_class(dense_class, values, centering)
    return dense_class
