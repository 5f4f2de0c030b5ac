"""Flags that several commands share. Unset flags stay None, so the defaults live in `options` alone."""

from collections.abc import Callable
from typing import Any

import click

from mpipca.options import MISSING, MOST_STORED, PRECISIONS, PROGRESS, SPLITS

Decorator = Callable[[Any], Any]


def together(*decorators: Decorator) -> Decorator:
    def apply(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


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
standardize = switch("--standardize", help="Divide each column by its standard deviation.")
row_output = output("OUT", "The result: HDF5, or CSV or NetCDF if it ends in .csv or .nc.")

locating = together(
    click.option("--dataset", metavar="NAME", help="The array in the file, if it holds several."),
    click.option(
        "--sample-axis",
        type=number_or_word,
        metavar="A",
        help="The axis that counts samples, or file for one a file. [default: 0]",
    ),
    click.option("--row-range", metavar="A:B", help="Use only rows A to B, counting from 0, B excluded."),
)
missing = click.option(
    "--missing", type=click.Choice(MISSING), help="What to do about scattered gaps. [default: error]"
)
selecting = together(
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
    missing,
    click.option("--normalize-total", type=float, metavar="T", help="Scale each row of counts to the sum T."),
    switch("--normalize-rows", help="Scale each row to length 1."),
    switch("--log1p", help="Take log(1 + x)."),
)
weighting = click.option(
    "--feature-weights",
    metavar="coslat|FILE",
    help="Multiply each column by a weight; coslat is sqrt(cos(latitude)).",
)
running = together(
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
checkpointing = together(
    click.option(
        "--checkpoint", metavar="FILE", help="Save progress here; the same command resumes from it."
    ),
    click.option(
        "--checkpoint-every", type=float, metavar="SECONDS", help="Time between saves. [default: 300]"
    ),
)
fitting = together(
    click.option(
        "--hyperparameters", metavar="FILE", help="SageMaker's JSON map of settings; flags override it."
    ),
    reading,
    weighting,
    running,
    checkpointing,
    dry_run,
    click.option("--shape", metavar="NxD", help="With --dry-run: plan for a float32 matrix, without a file."),
    click.option(
        "--ranks", type=click.IntRange(1, 2**31), metavar="P", help="With --dry-run: plan for P ranks."
    ),
)
