"""Flags that several commands share. Unset flags stay None, so the defaults live in `options` alone."""

from collections.abc import Callable
from typing import Any

import click

from mpipca.options import JOINS, MISSING, MOST_STORED, PRECISIONS, PROGRESS, SPLITS

Decorator = Callable[[Any], Any]

_SECTIONS = ("Options", "Selecting", "Preparing", "What a file is", "Solver", "Mode minibatch", "Running")


def together(*decorators: Decorator) -> Decorator:
    def apply(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def section(title: str, *decorators: Decorator) -> Decorator:
    """Flags that --help shows under a heading."""

    def apply(command: Any) -> Any:
        known = len(getattr(command, "__click_params__", ()))
        command = together(*decorators)(command)
        for option in command.__click_params__[known:]:
            option.section = title
        return command

    return apply


class Command(click.Command):
    """Its own flags come first in --help, and then the sections."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {title: [] for title in _SECTIONS}
        for option in self.get_params(ctx):
            if isinstance(option, click.Option) and (record := option.get_help_record(ctx)):
                sections[getattr(option, "section", "Options")].append(record)
        for title, records in sections.items():
            if records:
                with formatter.section(title):
                    formatter.write_dl(records)


def command(function: Callable[..., Any]) -> Command:
    return click.command(cls=Command)(function)


def number_or_word(text: str) -> int | str:
    return int(text) if text.removeprefix("-").isdecimal() else text


def switch(*names: str, help: str) -> Decorator:
    return click.option(*names, is_flag=True, default=None, help=help)


def output(metavar: str, help: str, required: bool = True) -> Decorator:
    return click.option("-o", "--output", metavar=metavar, required=required, help=help)


def inputs(required: bool = True) -> Decorator:
    return click.argument("inputs", metavar="INPUT...", nargs=-1, required=required)


record = click.option("--json", metavar="FILE", help="Write the run record; - is standard output.")
first_components = click.option(
    "-k", "--n-components", "k", type=click.IntRange(1), metavar="N", help="Use only the first N components."
)
block_rows = click.option(
    "--mini-batch-size",
    type=click.IntRange(1, MOST_STORED),
    metavar="N",
    help="Rows per block. [default: fits the cache]",
)
split = click.option("--split", type=click.Choice(SPLITS), help="How ranks share the matrix. [default: auto]")
dry_run = switch("--dry-run", help="Print the plan and read no rows.")
row_output = output("OUT", "The result: HDF5, or what its suffix says: .csv, .nc, .parquet or .h5ad.")
keep = click.option(
    "--keep", metavar="LABEL,...", multiple=True, help="Copy these labels of the rows, such as an ID."
)

describing = section(
    "What a file is",
    click.option(
        "--dataset", metavar="NAME", multiple=True, help="The array in the file. Several lie side by side."
    ),
    click.option(
        "--sample-axis",
        metavar="A",
        help="The axes that count samples, by number or name; or file, for one a file. [default: 0]",
    ),
    click.option("--format", metavar="NAME", help="For a file whose name does not tell, such as csv."),
    click.option(
        "--join", type=click.Choice(JOINS), help="Stack inputs on the named features that all have."
    ),
    switch("--ignore-valid-range", help="Keep values outside a stale valid_range."),
    click.option("--header/--no-header", default=None, help="Text: whether the first row names the columns."),
    click.option("--delimiter", metavar="C", help="Text: what separates cells."),
    click.option("--decimal", metavar="C", help="Text: the decimal mark."),
    click.option("--skip-lines", type=int, metavar="N", help="Text: lines above the table."),
    click.option("--comment", metavar="C", help="Text: what starts a comment."),
    click.option("--encoding", metavar="NAME", help="Text: such as cp1252. [default: utf-8]"),
)
locating = together(
    describing,
    section(
        "Selecting",
        click.option(
            "--select",
            metavar="LABEL=SPEC",
            multiple=True,
            help="Such as lat=-30:30, time.month=12,1,2 or obs/batch=a.",
        ),
        click.option("--row-range", metavar="A:B", help="Use only rows A to B, counting from 0, B excluded."),
    ),
)
missing = section(
    "Preparing",
    click.option(
        "--missing", type=click.Choice(MISSING), help="What to do about scattered gaps. [default: error]"
    ),
)
selecting = section(
    "Selecting",
    click.option(
        "--columns",
        metavar="SPEC",
        help="Names, numbers from 0, ranges a:b or a mask's name, with commas between.",
    ),
    click.option("--drop-columns", metavar="SPEC", help="Columns to leave out, written the same way."),
)
reading = together(
    locating,
    selecting,
    section(
        "Preparing",
        click.option("--min-genes", type=int, metavar="N", help="Drop rows with fewer positive values."),
        click.option(
            "--min-cells", type=int, metavar="N", help="Then drop columns with fewer positive values."
        ),
        click.option(
            "--normalize-total", type=float, metavar="T", help="Scale each row of counts to the sum T."
        ),
        switch("--normalize-rows", help="Scale each row to length 1."),
        switch("--log1p", help="Take log(1 + x)."),
        click.option(
            "--variable-genes", type=int, metavar="N", help="Keep the N columns of highest dispersion."
        ),
        missing,
        click.option(
            "--center-by", metavar="LABEL", help="Subtract each group's mean; time.month gives anomalies."
        ),
        switch("--detrend", help="Remove each column's straight line in time."),
    ),
)
standardize = section(
    "Preparing", switch("--standardize", help="Divide each column by its standard deviation.")
)
weighting = section(
    "Preparing",
    click.option("--clip", type=float, metavar="X", help="With --standardize: limit scaled values to ±X."),
    click.option(
        "--feature-weights",
        metavar="coslat|FILE",
        help="Multiply each column by a weight; coslat is sqrt(cos(latitude)).",
    ),
    click.option("--row-weights", metavar="FILE|LABEL", help="Count each row as so many copies."),
)
running = section(
    "Running",
    click.option(
        "--threads",
        type=int,
        metavar="N",
        help="Threads per rank. [default: OMP_NUM_THREADS, else its share of the cores]",
    ),
    click.option(
        "--memory",
        metavar="SIZE",
        help="Working memory per rank, such as 2G. [default: a share of the node's]",
    ),
    click.option(
        "--precision",
        type=click.Choice(PRECISIONS),
        help="auto multiplies in float32 where that is safe. [default: auto]",
    ),
    click.option("--seed", type=int, metavar="N", help="Fixes every random choice. [default: 0]"),
    click.option(
        "--progress", type=click.Choice(PROGRESS), default="auto", help="On standard error. [default: auto]"
    ),
    record,
)
checkpointing = section(
    "Running",
    click.option(
        "--checkpoint", metavar="FILE", help="Save progress here; the same command resumes from it."
    ),
    click.option(
        "--checkpoint-every", type=float, metavar="SECONDS", help="Time between saves. [default: 300]"
    ),
)
fitting = together(
    reading,
    standardize,
    weighting,
    running,
    checkpointing,
    section(
        "Running",
        click.option(
            "--hyperparameters", metavar="FILE", help="SageMaker's JSON map of settings; flags override it."
        ),
        dry_run,
        click.option(
            "--shape", metavar="NxD", help="With --dry-run: plan for a float32 matrix, without a file."
        ),
        click.option(
            "--ranks", type=click.IntRange(1, 2**31), metavar="P", help="With --dry-run: plan for P ranks."
        ),
    ),
)
