from dataclasses import fields
from typing import Any

import click

from mpipca.cli import flags
from mpipca.cli.job import job, report_written
from mpipca.options import RunOptions

_COUNT, _SIZE = click.IntRange(1, 2**48), click.FloatRange(0, 1e30)


@flags.command(RunOptions)
@click.argument("output", metavar="OUT")
@click.option("--rows", type=_COUNT, required=True, metavar="N", help="How many rows.")
@click.option("--features", type=_COUNT, required=True, metavar="D", help="How many columns.")
@click.option(
    "--kind", type=click.Choice(["spectrum", "blobs"]), help="For PCA or for k-means. [default: spectrum]"
)
@click.option("--dtype", type=click.Choice(["float32", "float64"]), help="[default: float32]")
@click.option(
    "--noise", type=_SIZE, metavar="X", help="Standard deviation of the noise. [default: 0.01; 1 for blobs]"
)
@click.option(
    "--offset", type=click.FloatRange(-1e30, 1e30), metavar="X", help="Added to every value. [default: 0]"
)
@click.option("--rank", type=_COUNT, metavar="N", help="spectrum: components above the noise. [default: 128]")
@click.option(
    "--decay", type=_SIZE, metavar="X", help="spectrum: the i-th has standard deviation i^-X. [default: 0.7]"
)
@click.option("--clusters", type=_COUNT, metavar="N", help="blobs: how many. [default: 8]")
@click.option(
    "--spread", type=_SIZE, metavar="X", help="blobs: standard deviation of their centres. [default: 10]"
)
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
