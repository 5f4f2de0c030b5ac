from typing import Any

from mpipca.cli import flags
from mpipca.cli.job import run_fit
from mpipca.cli.tables import kmeans_table
from mpipca.options import KMeansOptions, ReadOptions, RunOptions


@flags.command(KMeansOptions, ReadOptions, RunOptions)
@flags.fitting
def kmeans(**given: Any) -> None:
    """Fit k-means to files stacked by rows.

    \b
    Example:
      mpirun -n 4 mpipca kmeans scores.h5 -k 100 -o clusters.h5
    """
    run_fit("kmeans", KMeansOptions, given, kmeans_table)
