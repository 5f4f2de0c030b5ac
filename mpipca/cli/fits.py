"""The commands that fit."""

from typing import Any

from mpipca.cli import flags
from mpipca.cli.job import describe_plan, job, report, report_written, run_fit
from mpipca.cli.tables import kmeans_table, pca_table
from mpipca.declaring import pick
from mpipca.options import KMeansOptions, PCAOptions, ReadOptions, RunOptions


@flags.command(PCAOptions, ReadOptions, RunOptions)
@flags.fitting
def pca(**given: Any) -> None:
    """Fit PCA to files stacked by rows, or to summaries.

    \b
    Example:
      mpirun -n 4 mpipca pca data.h5 --variance 0.9 -o model.h5
    """
    run_fit("pca", PCAOptions, given, pca_table)


@flags.command(KMeansOptions, ReadOptions, RunOptions)
@flags.fitting
def kmeans(**given: Any) -> None:
    """Fit k-means to files stacked by rows.

    \b
    Example:
      mpirun -n 4 mpipca kmeans scores.h5 -k 100 -o clusters.h5
    """
    run_fit("kmeans", KMeansOptions, given, kmeans_table)


@flags.command(ReadOptions, RunOptions)
@flags.inputs()
@flags.output("SUMMARY", "The summary file.")
@flags.block_rows
@flags.record
@flags.dry_run
def summarize(inputs: tuple[str, ...], **given: Any) -> None:
    """Save a summary of some rows, which pca can merge with others.

    \b
    Example:
      mpirun -n 4 mpipca summarize 2024.h5 -o 2024.summary.h5
      mpipca pca *.summary.h5 -k 10 -o model.h5
    """
    with job(given) as runtime:
        from mpipca.api import summarizing

        read = pick(ReadOptions, given)
        block_rows = pick(PCAOptions, given | {"n_components": 1}).block_rows
        if given["dry_run"]:
            plan = summarizing.plan_summary(runtime, inputs, read, block_rows)
            report(runtime.group, given, plan, describe_plan(plan))
        else:
            record = summarizing.summarize(runtime, inputs, read, block_rows, given["output"])
            report_written(runtime, given, record, "the summary")
