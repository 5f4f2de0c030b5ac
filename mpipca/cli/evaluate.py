from typing import Any

import click

from mpipca.cli import flags
from mpipca.cli.job import job, report, table, timing
from mpipca.declaring import pick
from mpipca.options import ReadOptions, RunOptions


@flags.command(ReadOptions, RunOptions)
@click.argument("model")
@flags.inputs()
@flags.first_components
@flags.split
@flags.record
def evaluate(model: str, inputs: tuple[str, ...], k: int | None, split: str | None, **given: Any) -> None:
    """Measure a model on data: PCA's reconstruction error, or k-means' msd and ssd.

    \b
    Example:
      mpirun -n 4 mpipca evaluate model.h5 test.h5
    """
    with job(given) as runtime:
        from mpipca.api import applying

        record = applying.evaluate(runtime, model, list(inputs), pick(ReadOptions, given), k, split)
        results = [
            (name, f"{record[name]:.10g}")
            for name in ("reconstruction_error", "msd", "ssd")
            if name in record
        ]
        report(runtime.group, given, record, f"{table(results)}\n\n{timing(record)}")
