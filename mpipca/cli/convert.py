from typing import Any

from mpipca.cli import flags
from mpipca.cli.job import job, report_written
from mpipca.declaring import pick
from mpipca.options import ReadOptions, RunOptions


@flags.command(ReadOptions, RunOptions)
@flags.inputs()
@flags.row_output
@flags.keep
@flags.record
def convert(inputs: tuple[str, ...], **given: Any) -> None:
    """Rewrite any input as a plain HDF5 matrix X, the fastest layout to read.

    Gaps stay NaN unless --missing is given. Sparse input becomes dense.

    \b
    Example:
      mpirun -n 4 mpipca convert part*.csv.gz -o data.h5
    """
    with job(given) as runtime:
        from mpipca.api import applying
        from mpipca.api.outputs import Output

        record = applying.convert(runtime, list(inputs), pick(ReadOptions, given), Output.of(given))
        report_written(runtime, given, record, "a matrix")
