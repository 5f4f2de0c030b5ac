"""Test data with a known answer."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mpipca import rng
from mpipca.api.outputs import Output, result_for, shape_of, write_rows
from mpipca.arrays import Array
from mpipca.engine.dataset import Dataset
from mpipca.engine.precision import Precision
from mpipca.engine.runtime import Runtime
from mpipca.errors import require
from mpipca.options import PathLike
from mpipca.parallel.resources import blas_threads
from mpipca.sources.generated import Generated
from mpipca.storage.documents import Document
from mpipca.storage.rows import OutputArray


@dataclass(frozen=True)
class Recipe:
    """The flags of `mpipca generate`, with their defaults."""

    rows: int
    features: int
    kind: str = "spectrum"
    dtype: str = "float32"
    noise: float | None = None
    offset: float = 0
    rank: int = 128
    decay: float = 0.7
    clusters: int = 8
    spread: float = 10


def generate(runtime: Runtime, recipe: Recipe, output: PathLike) -> dict[str, Any]:
    """Collective: write the data of a recipe with its known answer, and return the run record."""
    seed = runtime.options.seed
    d = recipe.features
    dtype = np.dtype(recipe.dtype)
    factors = min(recipe.rank, d) if recipe.kind == "spectrum" else recipe.clusters
    require(
        32 * factors * d <= runtime.resources.memory,
        f"The recipe's {factors:,} x {d:,} numbers do not fit in memory. "
        "Lower --rank or --clusters, or raise --memory.",
    )
    noise = (0.01 if recipe.kind == "spectrum" else 1) if recipe.noise is None else recipe.noise
    make_truth = _spectrum if recipe.kind == "spectrum" else _blobs
    truth = runtime.group.on_root(make_truth, recipe, factors, noise, seed)
    if recipe.kind == "spectrum":
        sizes = np.arange(1, factors + 1) ** -recipe.decay
        pattern = (sizes[:, None] * truth["components"]).astype(dtype)

    def tile(random: "np.random.Generator", rows: int) -> Array:
        values = random.standard_normal((rows, d), dtype)
        values *= noise
        if recipe.kind == "spectrum":
            with blas_threads(1):  # threads would change the rounding
                values += random.standard_normal((rows, factors), dtype) @ pattern
            values += recipe.offset
        else:
            values += truth["cluster_centers"][random.integers(factors, size=rows)]
        return values

    source = Generated((recipe.rows, d), dtype, tile, seed)
    data = Dataset.of(runtime, source)
    attributes = {name: value for name, value in vars(recipe).items() if name != "kind"}
    attributes |= {"generator": recipe.kind, "noise": noise, "seed": seed}
    header = Document("data", attributes, {f"truth/{name}": array for name, array in truth.items()})
    arrays = {"X": OutputArray((d,), dtype)}
    result = result_for(runtime, source, Output(output), header, source.features)
    write_rows(runtime, data, Output(output), result, arrays, lambda block: {"X": block.values})
    return runtime.record("generate", Precision(dtype), **shape_of(data))


def _spectrum(recipe: Recipe, rank: int, noise: float, seed: int) -> dict[str, Array]:
    """The population's components: standard deviations fall as i^-decay, over a floor of noise."""
    basis = np.linalg.qr(rng.stream(seed, "components").standard_normal((recipe.features, rank))).Q
    variances = np.arange(1, rank + 1) ** (-2 * recipe.decay) + noise**2
    return {"components": basis.T.copy(), "explained_variance": variances}


def _blobs(recipe: Recipe, count: int, noise: float, seed: int) -> dict[str, Array]:
    draws = rng.stream(seed, "centres").standard_normal((count, recipe.features))
    centres = recipe.offset + recipe.spread * draws
    return {"cluster_centers": centres, "msd": np.array(recipe.features * noise**2, float)}
