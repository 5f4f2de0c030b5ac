from typing import Any

import click

from mpipca.cli import flags
from mpipca.cli.job import job, report_written
from mpipca.declaring import pick
from mpipca.options import ReadOptions, RunOptions


@flags.command(ReadOptions, RunOptions)
@click.argument("model")
@flags.inputs()
@flags.row_output
@flags.keep
@flags.first_components
@flags.split
@flags.record
def transform(model: str, inputs: tuple[str, ...], k: int | None, split: str | None, **given: Any) -> None:
    """Project rows on a PCA model, or assign them to a k-means model's clusters.

    The model's own selection, mask, weights and scaling are applied.

    \b
    Example:
      mpirun -n 4 mpipca transform model.h5 data.h5 -o scores.h5
    """
    with job(given) as runtime:
        from mpipca.api import applying
        from mpipca.api.outputs import Output

        record = applying.transform(
            runtime, model, list(inputs), pick(ReadOptions, given), k, split, Output.of(given)
        )
        report_written(runtime, given, record, "the results")
