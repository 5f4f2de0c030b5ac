"""Flags, made from the declared options. Unset flags stay None, so the defaults live in `options` alone."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import click

from mpipca.cli.help import Command, Flag
from mpipca.declaring import Option, Options, Section, flag, taken_by
from mpipca.options import PCAOptions

Decorator = Callable[[Any], Any]


def command(*groups: type[Options]) -> Callable[[Any], Command]:
    """Make a command of a function, with a flag for each option of these groups that it takes."""

    def make(function: Any) -> Command:
        for name, option in reversed(taken_by(function.__name__, *groups).items()):
            _flag_of(name, option)(function)
        return click.command(cls=Command)(function)

    return make


def _flag_of(name: str, option: Option) -> Decorator:
    values = option.values
    word = flag(name)
    settings: dict[str, Any] = {"cls": Flag, "section": option.section, "help": option.help}
    if values.parse is bool:
        if option.default is not False:
            word += f"/--no-{word[2:]}"
        return click.option(word, is_flag=True, default=None, **settings)
    default = option.usual if option.default is None else option.default
    if default is not None:
        settings["help"] += f" [default: {default}]"
    settings |= {
        "metavar": values.metavar,
        "multiple": values.repeats,
        "sagemaker_flag": option.sagemaker_flag,
    }
    kind = click.Choice(values.parse) if isinstance(values.parse, tuple) else values.parse
    words = filter(None, [option.short_flag, word, option.sagemaker_flag])
    return click.option(name, *words, type=kind, **settings)


def together(*decorators: Decorator) -> Decorator:
    """One decorator that applies all of these, in the order in which they would be written."""
    return lambda function: reduce(lambda command, add: add(command), reversed(decorators), function)


def value(name: str, metavar: str | None, help: str, kind: Any = str, **settings: Any) -> Decorator:
    """A flag that takes a value, and belongs to one command alone."""
    return click.option(name, cls=Flag, type=kind, metavar=metavar, help=help, **settings)


def switch(*names: str, help: str) -> Decorator:
    return click.option(*names, is_flag=True, default=None, help=help)


def output(metavar: str, help: str, required: bool = True) -> Decorator:
    return click.option("-o", "--output", metavar=metavar, required=required, help=help)


def inputs(required: bool = True) -> Decorator:
    return click.argument("inputs", metavar="INPUT...", nargs=-1, required=required)


def _in_section(section: Section, name: str, help: str, **settings: Any) -> Decorator:
    return click.option(name, cls=Flag, section=section, help=help, **settings)


record = _in_section(Section.RUNNING, "--json", "Write the run record; - is standard output.", metavar="FILE")
dry_run = _in_section(
    Section.RUNNING, "--dry-run", "Print the plan and read no rows.", is_flag=True, default=None
)
split = _flag_of("split", PCAOptions.declared()["split"])
block_rows = _flag_of("mini_batch_size", PCAOptions.declared()["mini_batch_size"])
first_components = click.option(
    "-k",
    "--n-components",
    "k",
    cls=Flag,
    type=click.IntRange(1),
    metavar="N",
    help="Use only the first N components.",
)
row_output = together(
    output("OUT", "The result: HDF5, or what its suffix says: .csv, .nc, .parquet, .h5ad or .eigenvec."),
    value("--keep", "LABEL,...", "Copy these labels, such as an ID.", multiple=True),
)
fitting = together(
    inputs(required=False),
    output("MODEL", "The model file.", required=False),
    record,
    _in_section(
        Section.SAGEMAKER,
        "--hyperparameters",
        "SageMaker's JSON map of settings; flags override it.",
        metavar="FILE",
    ),
    dry_run,
    _in_section(
        Section.TUNING, "--shape", "With --dry-run: plan for a float32 matrix, without a file.", metavar="NxD"
    ),
    _in_section(
        Section.TUNING,
        "--ranks",
        "With --dry-run: plan for P ranks.",
        type=click.IntRange(1, 2**31),
        metavar="P",
    ),
)
