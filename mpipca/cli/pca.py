from typing import Any

import click

from mpipca.cli import flags
from mpipca.cli.job import run_fit
from mpipca.cli.tables import pca_table
from mpipca.options import PCA_MODES, ROTATIONS, SKETCHES, PCAOptions


@flags.command
@flags.inputs(required=False)
@click.option("-k", "--n-components", "--num-components", type=int, metavar="N", help="How many components.")
@click.option(
    "--variance", type=float, metavar="F", help="Instead of -k: the fewest that explain this share."
)
@flags.output("MODEL", "The model file.", required=False)
@flags.switch("--whiten", help="Make transform give scores of variance 1.")
@click.option(
    "--rotate",
    type=click.Choice(ROTATIONS),
    help="Rotate the components, so that each has few large loadings.",
)
@flags.section(
    "Solver",
    click.option(
        "--mode", "--algorithm-mode", type=click.Choice(PCA_MODES), help="The solver. [default: auto]"
    ),
    click.option(
        "--extra-components",
        type=int,
        metavar="N",
        help="Added width of the sketch or block. [default: -1, chosen by k]",
    ),
    click.option(
        "--sketch", type=click.Choice(SKETCHES), help="The random matrix of randomized. [default: sign]"
    ),
    click.option(
        "--tol", type=float, metavar="X", help="The largest eigen-residual allowed. [default: 1e-4]"
    ),
    click.option(
        "--max-passes", type=int, metavar="N", help="Limit on reads of the data. [default: 100 for krylov]"
    ),
    click.option(
        "--max-iter", type=int, metavar="N", help="Limit on power's iterations per component. [default: 1000]"
    ),
    click.option(
        "--subtract-mean/--no-subtract-mean", default=None, help="Centre the columns. [default: yes]"
    ),
    flags.split,
    flags.block_rows,
)
@flags.fitting
def pca(**given: Any) -> None:
    """Fit PCA to files stacked by rows, or to summaries.

    \b
    Example:
      mpirun -n 4 mpipca pca data.h5 --variance 0.9 -o model.h5
    """
    run_fit("pca", PCAOptions, given, pca_table)
