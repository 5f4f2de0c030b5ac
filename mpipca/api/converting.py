"""Rewriting any input as a plain matrix."""

from dataclasses import replace
from typing import Any

import numpy as np

from mpipca.api.inputs import open_dataset
from mpipca.api.outputs import Output, absolute, result_for, shape_of, write_rows
from mpipca.arrays import SINGLE, State
from mpipca.engine.learning import learn_columns, learn_features, learn_whole_rows, learning_cost
from mpipca.engine.runtime import Runtime
from mpipca.kernels.blocks.base import Block
from mpipca.options import PathLike, ReadOptions
from mpipca.preparation.steps.gaps import Gaps
from mpipca.storage.documents import Document
from mpipca.storage.rows import OutputArray


def convert(runtime: Runtime, paths: list[PathLike], read: ReadOptions, output: Output) -> dict[str, Any]:
    """Collective: write the inputs as one dense matrix, and return the run record.

    Values keep their type and their gaps, unless an option changes them.
    """
    whole = open_dataset(runtime, paths, replace(read, scale_alleles=False))
    data = learn_features(learn_whole_rows(whole, learning_cost), learning_cost)
    if read.missing is None and not data.preparation.after_gaps:
        preparation = data.preparation.before(Gaps.place)
    else:
        preparation = learn_columns(data, learning_cost)[0].preparation
    may_drop = any(step.drops_rows for step in whole.preparation.steps)
    if data.source.n_rows < whole.source.n_rows:  # filtered rows keep their places
        preparation = runtime.group.on_root(preparation.for_rows, whole.source)
    dtype = preparation.dtype(whole.source.dtype).newbyteorder("=")
    arrays = {
        "X": OutputArray(preparation.features.shape, np.result_type(dtype, SINGLE) if may_drop else dtype)
    }

    def rows(block: Block) -> State:
        return {"X": preparation.gaps.expanded(block.uncentred())}

    header = Document("data").add({"inputs": absolute(paths)})
    data = whole.with_preparation(preparation)
    result = result_for(runtime, data.source, output, header, preparation.features)
    write_rows(runtime, data, output, result, arrays, rows)
    return runtime.record("convert", whole.precision, **shape_of(data))
