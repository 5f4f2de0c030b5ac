"""What the package raises, warns and notes."""

import difflib
import logging
import os
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module
from typing import Any

_LOGGER = logging.getLogger("mpipca")
_WORDING = ContextVar[Callable[[str], str]]("wording", default=str)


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


def out_of_memory(error: MemoryError) -> InputError:
    return InputError(f"The system has no more memory for this job. Give a smaller --memory. {error}".strip())


def note(message: str) -> None:
    """Tell the user something that needs no action, through the logger."""
    _LOGGER.info(_WORDING.get()(message))


def warn(message: str) -> None:
    """Give an `MpipcaWarning`."""
    warnings.warn(_WORDING.get()(message), MpipcaWarning, stacklevel=2)


@contextmanager
def reworded(change: Callable[[str], str]) -> Iterator[None]:
    """Pass every note, warning and input error through a function."""
    token = _WORDING.set(change)
    try:
        yield
    except InputError as error:
        error.args = (change(str(error)),)
        raise
    finally:
        _WORDING.reset(token)


@contextmanager
def overheard() -> Iterator[list[tuple[Callable[[str], None], str]]]:
    """Hold back warnings and notes, each with the function that says it, for another rank to say."""
    messages: list[tuple[Callable[[str], None], str]] = []

    def hold(record: logging.LogRecord) -> bool:
        messages.append((note, record.getMessage()))
        return False

    _LOGGER.addFilter(hold)
    try:
        with warnings.catch_warnings(action="always", category=MpipcaWarning):
            warnings.showwarning = lambda message, *_, **__: messages.append((warn, str(message)))
            yield messages
    finally:
        _LOGGER.removeFilter(hold)


def require(condition: object, message: str) -> None:
    """Raise an `InputError` unless the condition holds. The message names the cause and the cure."""
    if not condition:
        raise InputError(message)


@contextmanager
def library_errors(path: object) -> Iterator[None]:
    """A context that turns what a library raises on reading this path into an `InputError`.

    Libraries report damage as any of many types. What our own code raises is a bug, and stays one.
    """
    try:
        yield
    except (InputError, MemoryError, Warning):
        raise
    except (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError) as error:
        raise InputError(f"Cannot read {path}: {os.strerror(error.errno or 0)}. Check the path.") from None
    except Exception as error:
        *_, (innermost, _) = traceback.walk_tb(error.__traceback__)
        is_ours = str(innermost.f_globals.get("__package__")).startswith("mpipca")
        if is_ours and not isinstance(error, OSError | EOFError) and type(error).__module__ == "builtins":
            raise
        cause = " ".join(str(error).split())[:300]
        cure = "Copy or make it again."
        raise InputError(f"Cannot read {path}, which seems damaged ({cause}). {cure}") from None


def import_extra(module: str, extra: str, purpose: str) -> Any:
    """Import an optional library, or refuse the `purpose` with the command that installs its extra."""
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            f"{purpose} needs {module.partition('.')[0]} ({error}). "
            f"Install it from mpipca's source folder: pip install '.[{extra}]'"
        ) from None


def listing(items: Iterable[object], most: int = 8) -> str:
    """The first `most` items with commas between, and how many more there are."""
    texts = [str(item) for item in items]
    more = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + more


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the known name closest to a mistyped one, or else lists them."""
    names = list(known)
    close = difflib.get_close_matches(name, names, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"Choose from: {listing(names, 20)}."
