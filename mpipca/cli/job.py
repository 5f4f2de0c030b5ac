"""What the commands share: starting a job on its ranks, and reporting from rank 0."""

import ctypes
import gc
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from mpipca.cli import signals
from mpipca.declaring import pick
from mpipca.errors import InputError, require
from mpipca.options import KMeansOptions, PCAOptions, ReadOptions, RunOptions
from mpipca.units import MIB, count, format_size

if TYPE_CHECKING:
    from mpipca.engine.runtime import Runtime
    from mpipca.parallel.group import Group

_SPIN_LOG_CYCLES = "20"  # idle BLAS threads then soon leave their cores to the ranks and workers

_MALLOC_SETTINGS = {-3: 32 * MIB, -1: 64 * MIB}  # glibc's M_MMAP_THRESHOLD and M_TRIM_THRESHOLD


def _keep_freed_memory() -> None:
    """Have glibc keep large freed blocks, or each new one would fault on every page."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        for setting in _MALLOC_SETTINGS.items():
            mallopt(*setting)


def load_numpy_quietly() -> None:
    """Import NumPy with one BLAS thread, or each rank would start a spinning thread a core."""
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", _SPIN_LOG_CYCLES)
    if "OPENBLAS_NUM_THREADS" not in os.environ:
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
        import numpy  # noqa: F401

        del os.environ["OPENBLAS_NUM_THREADS"]


@contextmanager
def ranks(has_checkpoint: bool = False) -> Iterator["Group"]:
    """A context with the group of the launcher's ranks, once the process is set up for a job."""
    _keep_freed_memory()
    load_numpy_quietly()
    import mpipca.engine.runtime  # noqa: F401  (before the clock starts: loading is part of the launch)
    from mpipca.parallel.launcher import join

    gc.freeze()
    gc.enable()
    with join() as group:
        signals.install(has_checkpoint, group.is_root)
        yield group


@contextmanager
def job(flags: dict[str, Any]) -> Iterator["Runtime"]:
    """A context with the runtime that a command's flags ask for."""
    with ranks(bool(flags.get("checkpoint"))) as group, _running(group, flags) as runtime:
        yield runtime


def report(group: "Group", flags: dict[str, Any], record: dict[str, Any], text: str) -> None:
    """Collective: the record goes where --json says, and the text to standard output if that is free."""
    from mpipca.arrays import to_json
    from mpipca.storage.atomic import write_text

    target = flags.get("json")
    if target and target != "-":
        group.on_root(write_text, target, to_json(record, indent=2) + "\n")
    if group.is_root:
        sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
        print(to_json(record, indent=2) if target == "-" else text, flush=True)


def report_written(runtime: "Runtime", flags: dict[str, Any], record: dict[str, Any], what: str) -> None:
    """Collective: report that a job has written `what` to its output."""
    text = f"Wrote {what} of {count(record['n_samples'], 'row')} to {flags['output']}.\n{timing(record)}"
    report(runtime.group, flags, record, text)


def run_fit(
    command: str,
    kind: type[PCAOptions | KMeansOptions],
    flags: dict[str, Any],
    describe: Callable[[Any], str],
) -> None:
    """Run or plan the command pca or kmeans. `describe` gives the text for its model."""
    inputs = flags["inputs"]
    is_dry = flags["dry_run"]
    require(is_dry or not (flags["shape"] or flags["ranks"]), "--shape and --ranks only plan. Add --dry-run.")
    has_one_input = bool(inputs) != bool(flags["shape"])
    require(has_one_input, "Name the input files, or plan with --dry-run --shape NxD; not both.")
    require(is_dry or flags["output"], "Give -o, the file for the model.")
    with ranks(bool(flags.get("checkpoint"))) as group:
        from mpipca.api import fitting
        from mpipca.sagemaker import with_hyperparameters

        given = group.on_root(with_hyperparameters, command, flags)
        options = pick(kind, given)
        read = pick(ReadOptions, given)
        with _running(group, flags) as runtime:
            if is_dry:
                shape = _shape(flags["shape"])
                plan = fitting.plan_fit(runtime, inputs, read, options, shape, flags["ranks"])
                return report(group, flags, plan, describe_plan(plan))
            output = flags["output"]
            width = given.get("feature_dim")
            model = fitting.fit(runtime, inputs, read, options, output=output, feature_dim=width, whole=False)
            return report(group, flags, model.record, f"{describe(model)}\n\n{timing(model.record)}")


def timing(record: dict[str, Any]) -> str:
    """The two lines that tell a job's resources and where its time went."""
    seconds = record["seconds"]
    split = " by columns" if record["split"] == "columns" else ""
    phases = ", ".join(f"{name} {value:.2f}" for name, value in seconds.items() if name != "total")
    return (
        f"{count(record['ranks'], 'rank')} x {count(record['threads'], 'thread')}{split}, "
        f"{count(record['passes'], 'pass')} in {record['precision']}, "
        f"{format_size(record['peak_rss_bytes'])} a rank\n{seconds['total']:.2f} s: {phases}"
    )


def describe_plan(plan: dict[str, Any]) -> str:
    """The text of --dry-run."""
    rows = {
        "data": f"{plan['n_samples']:,} x {plan['n_features']:,}, products in {plan['precision']}",
        "ranks": f"{plan['ranks']:,} x {count(plan['threads'], 'thread')}, split by {plan['split']}",
        "mode": plan["mode"] + (f": {plan['reason']}" if plan["reason"] else ""),
        "passes": f"about {plan['passes']}" if plan["passes"] > 1 else "1",
        "memory": f"{format_size(plan['memory_per_rank_bytes'])} a rank",
        "message": format_size(plan["message_bytes"]),
    }
    return table(rows)


def table(rows: Mapping[str, str]) -> str:
    """Names and values in two columns."""
    width = max(map(len, rows))
    return "\n".join(f"{name:<{width}}  {value}" for name, value in rows.items())


def _running(group: "Group", flags: dict[str, Any]) -> Any:
    from mpipca.engine.runtime import running

    outputs = [flags.get("output"), None if flags.get("json") == "-" else flags.get("json")]
    require("" not in outputs, "An output's name is empty. Is a shell variable unset?")
    options = pick(RunOptions, flags | {"progress": flags.get("progress") or "auto"})
    reads = [flags.get("hyperparameters")]
    is_dry = bool(flags.get("dry_run"))
    return running(group, options, outputs, signals.STOP, reads=reads, is_dry=is_dry)


def _shape(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if match := re.fullmatch(r"([1-9]\d*)x([1-9]\d*)", re.sub("[,_ ]", "", text.lower())):
        return int(match[1]), int(match[2])
    raise InputError(f"--shape {text} is not rows x features. Write it like 1000000x512.")
