"""The program's entry, and the only place that decides how a job ends."""

import gc
import logging
import signal
import sys
import time
import traceback
import warnings
from importlib import import_module
from typing import Any, NoReturn

import click

from mpipca.cli import signals
from mpipca.errors import InputError, MpipcaWarning, PeerError, Stopped, out_of_memory
from mpipca.version import __version__

BAD_INPUT = 2
STOPPED = 75
_PATIENCE = 5.0  # seconds that a failing rank waits for the others to fail with it
_MODULES = {  # of the commands, which are imported only when needed
    **dict.fromkeys(("pca", "kmeans", "summarize"), "fits"),
    **dict.fromkeys(("transform", "export", "inverse", "evaluate", "convert"), "uses"),
    **{name: name for name in ("info", "generate", "plot", "scale")},
}


class Commands(click.Group):
    """The program's commands, each of which is imported only when it is needed."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        module = _MODULES.get(cmd_name)
        return getattr(import_module(f"mpipca.cli.{module}"), cmd_name) if module else None


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="mpipca")
def program() -> None:
    """PCA and k-means of matrices too big for one process: alone, under mpirun or under srun.

    \b
    Example:
      mpirun -n 4 mpipca pca data.h5 -k 10 -o model.h5
    """


def main() -> NoReturn:
    """Run the command line, and exit with the status for how the job ended."""
    gc.disable()  # collecting during the imports is a tenth of a short job
    if sys.argv[1:2] != ["scale"]:  # a study must live to end its launcher
        signals.end_at_once()
    _route_messages()
    try:
        sys.exit(program.main(prog_name="mpipca", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        _fail_together(error.format_message(), BAD_INPUT)
    except click.UsageError as error:
        hint = f" See {error.ctx.command_path} --help." if error.ctx else ""
        _fail_together(f"mpipca: error: {error.format_message()}{hint}", BAD_INPUT)
    except InputError as error:
        _fail_together(f"mpipca: error: {error}", BAD_INPUT)
    except MemoryError as error:
        _fail_together(f"mpipca: error: {out_of_memory(error)}", BAD_INPUT)
    except Stopped as stop:
        _fail_together(f"mpipca: {stop}", STOPPED)
    except PeerError:  # the rank that crashed prints its traceback and aborts this one too
        _wait_for_others()
        _abort(1)
    except click.Abort:
        _abort(128 + signal.SIGINT)
    except Exception:
        traceback.print_exc()
        _abort(1)


def _fail_together(message: str, status: int) -> NoReturn:
    """Print a message once, and exit on all ranks.

    Rank 0 speaks before any rank exits, since a launcher may kill the job at the first exit.
    """
    world = _world()
    is_root = world is None or world.rank == 0
    if is_root:
        print(message, file=sys.stderr, flush=True)
    if _wait_for_others():
        sys.exit(status)
    if not is_root:
        print(message, file=sys.stderr, flush=True)
    _abort(status)


def _wait_for_others() -> bool:
    from mpipca.parallel.launcher import all_arrive

    return _world() is None or all_arrive(_world(), _PATIENCE)


def _abort(status: int) -> NoReturn:
    sys.stderr.flush()
    if (world := _world()) is not None and world.size > 1:
        time.sleep(0.2)  # or the launcher may drop what was just printed
        world.Abort(status)
    sys.exit(status)


def _world() -> Any:
    from mpipca.parallel.launcher import world

    try:
        return world()
    except InputError:
        return None


def _route_messages() -> None:
    """Notes and warnings go to standard error, once each, and from rank 0 alone."""
    said: set[str] = set()

    def say(text: str) -> None:
        if text not in said and ((world := _world()) is None or world.rank == 0):
            said.add(text)
            print(f"mpipca: {text}", file=sys.stderr, flush=True)

    class Notes(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            say(record.getMessage())

    logger = logging.getLogger("mpipca")
    logger.addHandler(Notes())
    logger.setLevel(logging.INFO)
    warnings.simplefilter("always", MpipcaWarning)
    warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
