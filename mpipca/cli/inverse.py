from typing import Any

import click

from mpipca.cli import flags
from mpipca.cli.job import job, report_written
from mpipca.declaring import pick
from mpipca.options import ReadOptions, RunOptions


@flags.command(ReadOptions, RunOptions)
@click.argument("model")
@click.argument("scores")
@flags.row_output
@flags.keep
@flags.first_components
@flags.split
@flags.record
def inverse(model: str, scores: str, k: int | None, split: str | None, **given: Any) -> None:
    """Map scores back to the input's units and shape.

    SCORES may also be a k-means model that was fitted on scores; its centres are then the rows.

    \b
    Example:
      mpirun -n 4 mpipca inverse model.h5 scores.h5 -o back.h5
    """
    with job(given) as runtime:
        from mpipca.api import applying
        from mpipca.api.outputs import Output

        record = applying.inverse(
            runtime, model, scores, pick(ReadOptions, given), k, split, Output.of(given)
        )
        report_written(runtime, given, record, "the reconstruction")
