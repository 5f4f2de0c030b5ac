"""The layout of --help, which explains the common options and names the others, and of --help-all."""

import textwrap
from collections import defaultdict
from typing import Any

import click

from mpipca.declaring import Section

_ALWAYS_EXPLAINED = (Section.COMMON, Section.DATA, Section.RUNNING)
_FIRST_COLUMN = 24  # characters. The text of a longer flag starts on the next line


class Flag(click.Option):
    """An option with its section of the help. Its name in SageMaker, if it has one, is shown apart."""

    def __init__(
        self,
        *names: Any,
        section: Section = Section.COMMON,
        sagemaker_flag: str | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(*names, **settings)
        self.section = section
        self.sagemaker_flag = sagemaker_flag

    def get_help_extra(self, ctx: click.Context) -> Any:
        """What click adds in brackets, without the limits of a number."""
        extra = super().get_help_extra(ctx)
        extra.pop("range", None)
        return extra


class Command(click.Command):
    """A command whose help is divided into sections."""

    def __init__(self, *arguments: Any, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        if any(flag.section not in _ALWAYS_EXPLAINED for flag in self.params if isinstance(flag, Flag)):
            explanation = "Explain the further options too."
            self.params.append(
                Flag(
                    ["--help-all"],
                    is_flag=True,
                    is_eager=True,
                    expose_value=False,
                    callback=_show_all,
                    help=explanation,
                )
            )

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        records = self._records_by_section(ctx)
        only_named = []
        for section in filter(records.get, Section):
            if section in _ALWAYS_EXPLAINED or ctx.meta.get("explains all"):
                with formatter.section(section):
                    formatter.write_dl(records[section], _FIRST_COLUMN)
            else:
                only_named.append(section)
        if only_named:
            with formatter.section("Further options, which --help-all explains"):
                for section in only_named:
                    _write_names(formatter, section, [flags.split()[0] for flags, _ in records[section]])

    def _records_by_section(self, ctx: click.Context) -> dict[Section, list[tuple[str, str]]]:
        """Each section's pairs of a flag and its explanation."""
        records = defaultdict(list)
        for option in self.get_params(ctx):
            if not (isinstance(option, click.Option) and (record := option.get_help_record(ctx))):
                continue
            flags, explanation = record
            if alias := getattr(option, "sagemaker_flag", None):
                flags = flags.replace(f", {alias}", "")
                records[Section.SAGEMAKER].append((alias, f"The same as {option.opts[0]}."))
            records[getattr(option, "section", Section.COMMON)].append((flags, explanation))
        return records


def _write_names(formatter: click.HelpFormatter, title: str, flags: list[str]) -> None:
    """Click's own wrapping would break a flag at its hyphens."""
    first = f"  {title}".ljust(max(map(len, Section)) + 1)
    wrapper = textwrap.TextWrapper(formatter.width, first, " " * len(first), break_on_hyphens=False)
    formatter.write(wrapper.fill(" ".join(flags)) + "\n")


def _show_all(ctx: click.Context, _: click.Parameter, is_given: bool) -> None:
    if is_given:
        ctx.meta["explains all"] = True
        click.echo(ctx.get_help())
        ctx.exit()
