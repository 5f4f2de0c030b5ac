"""How an option is declared. Its flag, its check and its part in stored files all follow from that.

Neither this module nor `options` loads NumPy, which keeps `--help` quick.
"""

import math
from collections.abc import Callable, Collection, Container, Mapping
from dataclasses import dataclass, field, fields
from enum import StrEnum
from numbers import Integral, Real
from typing import Any, Literal, TypeVar

from mpipca.errors import InputError, require, suggestion

MOST_STORED = 2**63 - 1  # files hold whole numbers in 64 bits


class Section(StrEnum):
    """The headings of --help, in their order: what everyone needs, each field's options, and SageMaker's."""

    COMMON = "Options"
    DATA = "Choosing the data"
    RUNNING = "Running"
    FILES = "Files"
    PREPARING = "Preparing"
    TUNING = "Tuning"
    TEXT = "Text tables"
    CLIMATE = "Climate fields"
    CELLS = "Single cells"
    GENOTYPES = "Genotypes"
    SAGEMAKER = "SageMaker"


@dataclass(frozen=True)
class Values:
    """The values that an option takes."""

    metavar: str | None = None
    parse: Any = str  # a flag's text: a function, a tuple of choices, or bool for a switch
    checked: Callable[[str, Any], Any] = lambda flag, value: value  # gives the value in its one form
    repeats: bool = False


@dataclass(frozen=True)
class Option:
    """All that is declared about an option."""

    values: Values
    help: str
    default: Any = None
    usual: Any = None  # what a default of None stands for
    section: Section = Section.COMMON
    commands: Container[str] | None = None  # that take it, if not all that take its group
    short_flag: str | None = None
    sagemaker_flag: str | None = None  # its name there, if that is another
    is_step: bool = False  # some step of the preparation must claim it
    reads_labels: bool = False  # of the rows
    # Whether summaries of parts can use it, or the function that tells with which values they can.
    merges: bool | Callable[[Any], bool] = False
    inherited: Literal["never", "always", "by the fit's files"] = "never"  # by `transform` from its model
    identifies: bool = True  # a checkpoint is refused if this differs


def option(values: Values, help: str, default: Any = None, **traits: Any) -> Any:
    """Declare a field of `Options`. The traits are those of `Option`."""
    return field(default=default, metadata={"option": Option(values, help, default, **traits)})


@dataclass(frozen=True)
class Options:
    """A group of options. Each field's name is its keyword in Python, and its flag."""

    def __post_init__(self) -> None:
        for name, declared in self.declared().items():
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, declared.values.checked(flag(name), value))

    @classmethod
    def declared(cls) -> dict[str, Option]:
        """The declaration of each option, by its name."""
        if forgotten := [item.name for item in fields(cls) if "option" not in item.metadata]:
            raise TypeError(f"{cls.__name__}.{forgotten[0]} must be declared with option().")
        return {item.name: item.metadata["option"] for item in fields(cls)}

    def given(self) -> dict[str, Any]:
        """The options that were set, if their default is None or False."""
        return {name: value for name, value in vars(self).items() if is_given(value)}


SWITCH = Values(parse=bool)


def is_given(value: Any) -> bool:
    """Whether an option's value is neither None nor False. The number 0 is given."""
    return value is not None and value is not False


def whole_number(least: int, most: int = MOST_STORED, or_auto: bool = False) -> Values:
    """The values from `least` to `most`, and perhaps the word auto."""

    def checked(flag: str, value: Any) -> Any:
        if not (or_auto and value == "auto"):
            is_valid = isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least
            require(is_valid, f"{flag} must be a whole number of at least {least}, not {value!r}.")
            require(value <= most, f"{flag} is too large. Give at most {most:,}.")
        return value

    return Values("N", number_or_word if or_auto else int, checked)


def positive(metavar: str = "X", or_zero: bool = False) -> Values:
    """The finite numbers above 0, and perhaps 0."""

    def checked(flag: str, value: Any) -> float:
        number = float(value) if isinstance(value, int | float) and abs(value) < 1e308 else math.nan
        require(
            math.isfinite(number) and (number >= 0 if or_zero else number > 0),
            f"{flag} must be a number {'of at least' if or_zero else 'above'} 0, not {value!r}.",
        )
        return number

    return Values(metavar, float, checked)


def fraction(most: float) -> Values:
    """The numbers from 0 to `most`."""

    def checked(flag: str, value: Any) -> float:
        number: float = positive(or_zero=True).checked(flag, value)
        require(number <= most, f"{flag} is a share, at most {most}, not {value!r}.")
        return number

    return Values("X", float, checked)


def one_of(*choices: str) -> Values:
    def checked(flag: str, value: Any) -> Any:
        require(value in choices, f"{flag} cannot be {value!r}. {suggestion(str(value), choices)}")
        return value

    return Values(None, choices, checked)


def number_or_word(text: str) -> int | str:
    return int(text) if text.removeprefix("-").isdecimal() else text


def flag(name: str) -> str:
    """The flag of an option, such as --max-iter for max_iter."""
    return "--" + name.replace("_", "-")


Kind = TypeVar("Kind", bound=Options)


def pick(kind: type[Kind], keywords: Mapping[str, Any]) -> Kind:
    """The options of one kind among the keywords. None stands for the default."""
    given = {name: plain(keywords.get(name)) for name in kind.declared()}
    return kind(**{name: value for name, value in given.items() if value is not None})


def plain(value: Any) -> Any:
    """Any kind of number as Python's own, since NumPy's can overflow and no file holds a Fraction."""
    if getattr(value, "shape", None) == ():
        value = value.item()
    if isinstance(value, Integral):
        return value if isinstance(value, bool) else int(value)
    return float(value) if isinstance(value, Real) else value


def taken_by(command: str, *kinds: type[Options]) -> dict[str, Option]:
    """The options of these kinds that a command takes."""
    options = (item for kind in kinds for item in kind.declared().items())
    return {name: one for name, one in options if one.commands is None or command in one.commands}


def reject_unknown(keywords: Mapping[str, Any], known: Collection[str]) -> None:
    """Refuse a keyword that is not known, and suggest the nearest one."""
    for name in keywords:
        if name not in known:
            raise InputError(f"There is no option {name!r}. {suggestion(name, known)}")
