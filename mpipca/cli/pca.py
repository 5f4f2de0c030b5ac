from typing import Any

from mpipca.cli import flags
from mpipca.cli.job import run_fit
from mpipca.cli.tables import pca_table
from mpipca.options import PCAOptions, ReadOptions, RunOptions


@flags.command(PCAOptions, ReadOptions, RunOptions)
@flags.fitting
def pca(**given: Any) -> None:
    """Fit PCA to files stacked by rows, or to summaries.

    \b
    Example:
      mpirun -n 4 mpipca pca data.h5 --variance 0.9 -o model.h5
    """
    run_fit("pca", PCAOptions, given, pca_table)
