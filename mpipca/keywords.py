"""The options as Python's callers meet them: as keywords in signatures, in help and in messages."""

import inspect
import re
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from functools import cache, partial
from typing import Any, TypeVar

from mpipca.declaring import Option, Options, Values, taken_by
from mpipca.errors import reworded
from mpipca.options import KMeansOptions, PCAOptions, ReadOptions, RunOptions

F = TypeVar("F", bound=Callable[..., Any])

GROUPS: dict[str, tuple[type[Options], ...]] = {
    "pca": (PCAOptions, ReadOptions, RunOptions),
    "kmeans": (KMeansOptions, ReadOptions, RunOptions),
    "transform": (ReadOptions, RunOptions),
    "inverse": (ReadOptions, RunOptions),
}
_RECORD = {"json": Option(Values("FILE"), "Write the run record to this file.")}
_OF_FITS = _RECORD | {
    "output": Option(Values("FILE"), "Save the model to this file."),
    "hyperparameters": Option(Values("FILE"), "SageMaker's map of settings, or its JSON file."),
    "feature_dim": Option(Values("N"), "Refuse input with another number of features."),
}
_OF_USES = _RECORD | {
    "n_components": Option(Values("N"), "Use only the first N components."),
    "keep": Option(Values("LABEL"), "Copy these labels of the rows, such as an ID."),
    "split": PCAOptions.declared()["split"],
}
_FURTHER_WORDS = {"sample_axis": {"file"}, "format": {"csv"}, "feature_weights": {"coslat"}}
_FLAG = re.compile(
    r"(?<![\w-])--(no-)?([a-z][a-z0-9-]*[a-z0-9])(?![\w-])(?: ('[^']*'|[\w@=:*/,-]*[\w*:](?:\.\w+)?))?"
)
_DATASETS = re.compile(r"--dataset \S+( --dataset \S*[^\s.])+")


@cache
def keywords_of(command: str) -> Mapping[str, Option]:
    """The keywords of a command's function."""
    return taken_by(command, *GROUPS[command]) | (_OF_FITS if command in ("pca", "kmeans") else _OF_USES)


def documented(command: str) -> Callable[[F], F]:
    """List a command's keywords in a function's signature and its docstring, where `help` looks for them."""

    def document(function: F) -> F:
        signature = inspect.signature(function)
        options = keywords_of(command)
        own = [one for one in signature.parameters.values() if one.kind != one.VAR_KEYWORD]
        further = (name for name in options if name not in signature.parameters)
        added = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=options[name].default)
            for name in further
        ]
        function.__signature__ = signature.replace(parameters=own + added)  # type: ignore[attr-defined]
        lines = (
            f"{name}{_choices(option)}\n    {_as_keywords('k', option.help)}"
            for name, option in options.items()
        )
        function.__doc__ = "\n".join(
            [inspect.cleandoc(function.__doc__ or ""), "", "Keywords", "--------", *lines]
        )
        return function

    return document


def in_keywords(k: str = "n_components") -> AbstractContextManager[None]:
    """Let messages name keywords where they name flags. `k` is the keyword for -k."""
    return reworded(partial(_as_keywords, k))


def _choices(option: Option) -> str:
    parse = option.values.parse
    return f" : {' or '.join(map(repr, parse))}" if isinstance(parse, tuple) else ""


def _as_keywords(k: str, message: str) -> str:
    """A message with Python's keywords in place of its flags."""

    def as_keyword(found: re.Match[str]) -> str:
        is_negated = found[1]
        name = found[2].replace("-", "_")
        word = found[3]
        options = [option for command in GROUPS if (option := keywords_of(command).get(name))]
        if not options:
            return found[0]
        parse = options[-1].values.parse
        rest = f" {word}" if word else ""
        if parse is bool:
            return f"{name}={not is_negated}{rest}"
        if word and parse in (int, float) and re.fullmatch(r"-?[\d.]+", word):
            return f"{name}={word}"
        is_choice = word in _words_for(name, options)
        is_value = is_choice or (word and re.search(r"[\d=:']", word) and not isinstance(parse, tuple))
        return f"{name}={word.strip(chr(39))!r}" if is_value else f"`{name}`{rest}"

    ours, *others = re.split(r"(?=\bplink2? --)", message, maxsplit=1)  # whose flags stay flags
    ours = re.sub(r"(?<![\w-])-k\b", f"`{k}`", ours)
    ours = _DATASETS.sub(lambda found: f"dataset={found[0].split()[1::2]}", ours)
    return "".join([_FLAG.sub(as_keyword, ours), *others])


def _words_for(name: str, options: list[Option]) -> set[str]:
    """The plain words that an option takes, in any command."""
    choices = (option.values.parse for option in options if isinstance(option.values.parse, tuple))
    return {word for words in choices for word in words} | _FURTHER_WORDS.get(name, set())
