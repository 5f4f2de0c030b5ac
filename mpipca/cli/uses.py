"""The commands that use a model on rows or write it out, and the one that only rewrites rows."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from mpipca.cli import flags
from mpipca.cli.job import job, report, report_written, table, timing
from mpipca.declaring import pick
from mpipca.options import ReadOptions, RunOptions

if TYPE_CHECKING:
    from mpipca.api.uses import ModelJob

_using = flags.together(flags.first_components, flags.split, flags.record)


@flags.command(ReadOptions, RunOptions)
@click.argument("model")
@flags.inputs()
@flags.row_output
@_using
def transform(inputs: tuple[str, ...], **given: Any) -> None:
    """Give each row its PCA scores, or its k-means cluster.

    The model's own selection, mask, weights and scaling are applied.

    \b
    Example:
      mpirun -n 4 mpipca transform model.h5 data.h5 -o scores.h5
    """
    with job(given) as runtime:
        from mpipca.api import applying, outputs

        record = applying.transform(runtime, _use(inputs, given), outputs.Output.of(given)).record
        report_written(runtime, given, record, "the results")


@flags.command(ReadOptions, RunOptions)
@click.argument("model")
@click.argument("scores")
@flags.row_output
@_using
def inverse(scores: str, **given: Any) -> None:
    """Map scores back to the input's units and shape.

    SCORES may also be a k-means model that was fitted on scores; its centres are then the rows.

    \b
    Example:
      mpirun -n 4 mpipca inverse model.h5 scores.h5 -o back.h5
    """
    with job(given) as runtime:
        from mpipca.api import inverting, outputs

        record = inverting.inverse(runtime, _use([scores], given), outputs.Output.of(given)).record
        report_written(runtime, given, record, "the reconstruction")


@flags.command(ReadOptions, RunOptions)
@click.argument("model")
@flags.inputs()
@_using
def evaluate(inputs: tuple[str, ...], **given: Any) -> None:
    """Measure a model's loss on some rows.

    That is the reconstruction error of a PCA, and the msd and ssd of k-means.

    \b
    Example:
      mpirun -n 4 mpipca evaluate model.h5 test.h5
    """
    with job(given) as runtime:
        from mpipca.api import applying

        record = applying.evaluate(runtime, _use(inputs, given))
        losses = ("reconstruction_error", "msd", "ssd")
        results = {name: f"{record[name]:.10g}" for name in losses if name in record}
        report(runtime.group, given, record, f"{table(results)}\n\n{timing(record)}")


@flags.command()
@click.argument("model")
@flags.output("OUT", "The result: .nc, .csv or .npy.")
@flags.first_components
def export(model: str, k: int | None, output: str) -> None:
    """Write a model's components or centres for other tools.

    NetCDF has them on the input's grid.

    \b
    Example:
      mpipca export model.h5 -o eofs.nc
    """
    with job({"output": output}) as runtime:
        from mpipca.api import exporting

        what = runtime.group.on_root(exporting.export, runtime, model, k, output)
        if runtime.group.is_root:
            print(f"Wrote the {what} to {output}.")


@flags.command(ReadOptions, RunOptions)
@flags.inputs()
@flags.row_output
@flags.record
def convert(inputs: tuple[str, ...], **given: Any) -> None:
    """Rewrite any input as plain HDF5, which is the fastest to read.

    Gaps stay NaN unless --missing is given. Sparse input becomes dense.

    \b
    Example:
      mpirun -n 4 mpipca convert part*.csv.gz -o data.h5
    """
    with job(given) as runtime:
        from mpipca.api import converting, outputs

        record = converting.convert(runtime, list(inputs), pick(ReadOptions, given), outputs.Output.of(given))
        report_written(runtime, given, record, "a matrix")


def _use(inputs: Sequence[str], given: dict[str, Any]) -> "ModelJob":
    from mpipca.api.uses import ModelJob

    return ModelJob(given["model"], list(inputs), pick(ReadOptions, given), given["k"], given["split"])
