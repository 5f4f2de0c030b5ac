from typing import Any

import click

from mpipca.cli import flags
from mpipca.cli.job import run_fit
from mpipca.cli.tables import kmeans_table
from mpipca.options import INIT_METHODS, KMEANS_MODES, METRICS, KMeansOptions


@flags.command
@flags.inputs(required=False)
@click.option(
    "-k",
    "--n-clusters",
    type=flags.number_or_word,
    metavar="N[,N...]",
    help="How many clusters. Of several, the best by silhouette is saved.",
)
@flags.output("MODEL", "The model file.", required=False)
@click.option(
    "--metric", type=click.Choice(METRICS), help="cosine clusters by direction. [default: euclidean]"
)
@flags.section(
    "Solver",
    click.option("--mode", type=click.Choice(KMEANS_MODES), help="The solver. [default: auto]"),
    click.option(
        "--init-method", type=click.Choice(INIT_METHODS), help="[default: kmeans++; random for minibatch]"
    ),
    click.option("--init", metavar="FILE", help="Starting centres: a model, or any input of k rows."),
    click.option("--max-iter", type=int, metavar="N", help="Limit on Lloyd's steps. [default: 300]"),
    click.option(
        "--tol",
        type=float,
        metavar="X",
        help="Larger is faster, and smaller gives a lower loss. [default: 1e-4]",
    ),
    click.option("--restarts", type=int, metavar="N", help="Keep the best of N runs. [default: 1]"),
)
@flags.section(
    "Mode minibatch",
    click.option("--mini-batch-size", type=int, metavar="N", help="Rows per batch. [default: 5000]"),
    click.option(
        "--extra-center-factor",
        type=flags.number_or_word,
        metavar="X",
        help="Follow X·k centres. [default: auto, 10]",
    ),
    click.option("--epochs", type=int, metavar="N", help="Passes over the data. [default: 1]"),
    click.option(
        "--half-life-time-size",
        type=int,
        metavar="N",
        help="Halve a row's weight after N more. [default: 0, never]",
    ),
    click.option(
        "--local-lloyd-init-method",
        type=click.Choice(INIT_METHODS),
        help="For reducing to k. [default: kmeans++]",
    ),
    click.option("--local-lloyd-max-iter", type=int, metavar="N", help="For reducing to k. [default: 300]"),
    click.option("--local-lloyd-tol", type=float, metavar="X", help="For reducing to k. [default: 1e-4]"),
    click.option(
        "--local-lloyd-num-trials",
        type=flags.number_or_word,
        metavar="N",
        help="For reducing to k. [default: auto, 10]",
    ),
)
@flags.fitting
def kmeans(**given: Any) -> None:
    """Fit k-means to files stacked by rows.

    \b
    Example:
      mpirun -n 4 mpipca kmeans scores.h5 -k 100 -o clusters.h5
    """
    run_fit("kmeans", KMeansOptions, given, kmeans_table)
