from typing import Any

from mpipca.cli import flags
from mpipca.cli.job import describe_plan, job, report, report_written
from mpipca.declaring import pick
from mpipca.options import PCAOptions, ReadOptions, RunOptions


@flags.command(ReadOptions, RunOptions)
@flags.inputs()
@flags.output("SUMMARY", "The summary file.")
@flags.block_rows
@flags.record
@flags.dry_run
def summarize(inputs: tuple[str, ...], mini_batch_size: int | None, **given: Any) -> None:
    """Save the one-pass summary of some rows; pca merges any number of them.

    \b
    Example:
      mpirun -n 4 mpipca summarize 2024.h5 -o 2024.summary.h5
      mpipca pca *.summary.h5 -k 10 -o model.h5
    """
    with job(given) as runtime:
        from mpipca.api import summarizing

        read = pick(ReadOptions, given)
        PCAOptions(n_components=1, mini_batch_size=mini_batch_size)  # checks it
        if given["dry_run"]:
            plan = summarizing.plan_summary(runtime, inputs, read, mini_batch_size)
            report(runtime.group, given, plan, describe_plan(plan))
        else:
            record = summarizing.summarize(runtime, inputs, read, mini_batch_size, given["output"])
            report_written(runtime, given, record, "the summary")
