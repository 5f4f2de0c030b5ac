"""Flags, made from the declared options. Unset flags stay None, so the defaults live in `options` alone."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import click

from mpipca.declaring import Option, Options, flag, taken_by
from mpipca.options import PCAOptions

Decorator = Callable[[Any], Any]

_SECTIONS = ("Options", "Selecting", "Preparing", "What a file is", "Solver", "Mode minibatch", "Running")


class Flag(click.Option):
    def __init__(self, *names: Any, section: str = "Options", **settings: Any) -> None:
        super().__init__(*names, **settings)
        self.section = section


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
    shown = option.usual if option.default is None else option.default
    settings: dict[str, Any] = {"cls": Flag, "section": option.section, "help": option.help}
    if values.parse is bool:
        word += "" if option.default is False else f"/--no-{word[2:]}"
        return click.option(word, is_flag=True, default=None, **settings)
    settings["help"] += "" if shown is None else f" [default: {shown}]"
    settings |= {"metavar": values.metavar, "multiple": values.repeats}
    kind = click.Choice(values.parse) if isinstance(values.parse, tuple) else values.parse
    return click.option(name, word, *option.aliases, type=kind, **settings)


def together(*decorators: Decorator) -> Decorator:
    return lambda function: reduce(lambda command, add: add(command), reversed(decorators), function)


def value(name: str, metavar: str | None, help: str, kind: Any = str, **settings: Any) -> Decorator:
    return click.option(name, type=kind, metavar=metavar, help=help, **settings)


def switch(*names: str, help: str) -> Decorator:
    return click.option(*names, is_flag=True, default=None, help=help)


def output(metavar: str, help: str, required: bool = True) -> Decorator:
    return click.option("-o", "--output", metavar=metavar, required=required, help=help)


def inputs(required: bool = True) -> Decorator:
    return click.argument("inputs", metavar="INPUT...", nargs=-1, required=required)


def _running(name: str, help: str, **settings: Any) -> Decorator:
    return click.option(name, cls=Flag, section="Running", help=help, **settings)


record = _running("--json", "Write the run record; - is standard output.", metavar="FILE")
dry_run = _running("--dry-run", "Print the plan and read no rows.", is_flag=True, default=None)
split = _flag_of("split", PCAOptions.declared()["split"])
block_rows = _flag_of("mini_batch_size", PCAOptions.declared()["mini_batch_size"])
first_components = click.option(
    "-k", "--n-components", "k", type=click.IntRange(1), metavar="N", help="Use only the first N components."
)
row_output = together(
    output("OUT", "The result: HDF5, or what its suffix says: .csv, .nc, .parquet, .h5ad or .eigenvec."),
    value("--keep", "LABEL,...", "Copy these labels, such as an ID.", multiple=True),
)
fitting = together(
    inputs(required=False),
    output("MODEL", "The model file.", required=False),
    record,
    _running("--hyperparameters", "SageMaker's JSON map of settings; flags override it.", metavar="FILE"),
    dry_run,
    _running("--shape", "With --dry-run: plan for a float32 matrix, without a file.", metavar="NxD"),
    _running("--ranks", "With --dry-run: plan for P ranks.", type=click.IntRange(1, 2**31), metavar="P"),
)
