"""What the package raises, warns and notes."""

import difflib
import logging
import warnings
from collections.abc import Iterable
from importlib import import_module
from typing import Any

note = logging.getLogger("mpipca").info


class InputError(ValueError):
    """Bad input or usage. The message names the cause and the cure; every rank raises it."""


class NewerFormat(InputError):
    """The file is sound, and needs a later release."""


class MpipcaWarning(UserWarning):
    """The job went on, but its result or its speed deserves a look."""


class PeerError(RuntimeError):
    """Another rank crashed. That rank raises the original exception."""


class Stopped(Exception):
    """The job saved a checkpoint and stopped on request."""


def warn(message: str) -> None:
    warnings.warn(message, MpipcaWarning, stacklevel=2)


def require(condition: object, message: str) -> None:
    if not condition:
        raise InputError(message)


def import_extra(module: str, extra: str, purpose: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            f"{purpose} needs {module.partition('.')[0]} ({error}). "
            f"Install it from mpipca's source folder: pip install '.[{extra}]'"
        ) from None


def listing(items: Iterable[object], most: int = 8) -> str:
    texts = [str(item) for item in items]
    more = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + more


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the known name closest to a mistyped one, or else lists them."""
    names = list(known)
    close = difflib.get_close_matches(name, names, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"Choose from: {listing(names, 20)}."
