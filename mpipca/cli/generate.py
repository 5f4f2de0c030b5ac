"""The command that writes test data."""

from dataclasses import fields
from typing import Any

import click

from mpipca.cli import flags
from mpipca.cli.job import job, report_written
from mpipca.options import RunOptions

_COUNT = click.IntRange(1, 2**48)
_SIZE = click.FloatRange(0, 1e30)
_KIND = click.Choice(["spectrum", "blobs"])
_TYPE = click.Choice(["float32", "float64"])


@flags.command(RunOptions)
@click.argument("output", metavar="OUT")
@flags.value("--rows", "N", "How many rows.", _COUNT, required=True)
@flags.value("--features", "D", "How many columns.", _COUNT, required=True)
@flags.value("--kind", None, "For PCA or for k-means. [default: spectrum]", _KIND)
@flags.value("--dtype", None, "[default: float32]", _TYPE)
@flags.value("--noise", "X", "Standard deviation of the noise. [default: 0.01; 1 for blobs]", _SIZE)
@flags.value("--offset", "X", "Added to every value. [default: 0]", click.FloatRange(-1e30, 1e30))
@flags.value("--rank", "N", "spectrum: components above the noise. [default: 128]", _COUNT)
@flags.value("--decay", "X", "spectrum: the i-th has standard deviation i^-X. [default: 0.7]", _SIZE)
@flags.value("--clusters", "N", "blobs: how many. [default: 8]", _COUNT)
@flags.value("--spread", "X", "blobs: standard deviation of their centres. [default: 10]", _SIZE)
@flags.record
def generate(**given: Any) -> None:
    """Write test data X, with its known answer in the group `truth`.

    \b
    Example:
      mpirun -n 4 mpipca generate data.h5 --rows 1000000 --features 512
    """
    with job(given) as runtime:
        from mpipca.api import generating

        names = (item.name for item in fields(generating.Recipe))
        recipe = generating.Recipe(**{name: given[name] for name in names if given[name] is not None})
        report_written(runtime, given, generating.generate(runtime, recipe, given["output"]), "test data")
