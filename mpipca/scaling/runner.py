"""Running a study's missing launches."""

import os
import shlex
import subprocess
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import psutil

from mpipca.api.describing import machine
from mpipca.errors import InputError, note, warn
from mpipca.parallel.limits import usable_cpus
from mpipca.scaling import checks
from mpipca.scaling.launchers import MPIPCA, launch_words
from mpipca.scaling.study import Point, Study, read_json, run_path, write_json
from mpipca.storage.atomic import write_errors

_LOOK_SECONDS = 0.1


def make_data(study: Study, folder: Path) -> None:
    """Generate those of a study's data files that are missing."""
    for features in () if study.input else study.features:
        path = study.data_path(folder, features)
        if path.exists():
            continue
        note(f"Generating {path}")
        with write_errors(path):
            path.parent.mkdir(parents=True, exist_ok=True)
        ranks = min(max(study.ranks), study.cores_per_node or len(usable_cpus()))
        words = ["generate", str(path), "--rows", str(study.most_rows), "--features", str(features)]
        words += ["--kind", "blobs", "--clusters", str(study.k)] if study.fit[0] == "kmeans" else []
        outcome = _launch(replace(study, timeout=None), Point(ranks, 1, 0, 0, 1), words)
        if "failure" in outcome:  # a launcher that fails at this rank count must not stop the other points
            outcome = _launch(replace(study, timeout=None, launcher=""), Point(1, 1, 0, 0, 1), words)
        if "failure" in outcome:
            raise InputError(f"The data could not be generated: {outcome['failure']}")


def run(study: Study, folder: Path, nodes: int | None = None) -> None:
    """Launch a study's missing runs, or only those on so many nodes.

    Repeats take turns, so that a slow spell of the machine does not fall on one point.
    """
    points = [point for point in study.points if nodes in (None, point.nodes)]
    runs = range(study.repeats)
    missing = {point: [r for r in runs if not _succeeded(run_path(folder, point, r))] for point in points}
    if any(missing.values()):
        make_data(study, folder)
        write_json(folder / "machine.json", machine())
    for point in points:
        if missing[point]:
            warm_up = _fit(study, folder, point, point)
            if "failure" in warm_up:
                _keep(folder, point, missing.pop(point)[0], warm_up)
                continue
        reference = run_path(folder, point, "reference")
        if (layout := checks.reference_layout(study, point)) and not _succeeded(reference):
            write_json(reference, _fit(study, folder, point, layout))
    for repeat in range(study.repeats):
        for point, repeats in missing.items():
            if repeat in repeats:
                _keep(folder, point, repeat, _fit(study, folder, point, point))


def _keep(folder: Path, point: Point, repeat: int, record: dict[str, Any]) -> None:
    write_json(run_path(folder, point, repeat), record)
    label = f"{point.ranks} x {point.threads} on {point.rows:,} x {point.features:,}"
    if "failure" in record:
        warn(f"{label} failed, and the study goes on: {record['failure'].splitlines()[-1]}")
    else:
        note(f"{label}, run {repeat + 1}: {record['seconds']['total']:.3f} s")


def _succeeded(path: Path) -> bool:
    return path.exists() and "failure" not in read_json(path)


def _fit(study: Study, folder: Path, point: Point, layout: Point) -> dict[str, Any]:
    """One launch on the point's data, with the layout's ranks and threads."""
    model, record = (folder / "runs" / f".{point.name}.{suffix}" for suffix in ("h5", "record"))
    rows, features = study.input_shape or (study.most_rows, point.features)
    words = [*study.fit, str(study.data_path(folder, point.features)), "--mode", study.mode]
    words += ["--row-range", f"0:{point.rows}"] if point.rows < rows else []
    words += ["--columns", f"0:{point.features}"] if point.features < features else []
    busy_cores = _busy_cores()
    try:
        outcome = _launch(study, layout, [*words, "-o", str(model), "--json", str(record)])
        if "failure" in outcome or not record.exists():
            return {"failure": "the launcher did not run the job"} | outcome
        result = read_json(record) | outcome | {"busy_cores": busy_cores}
    finally:
        model.unlink(missing_ok=True)
        record.unlink(missing_ok=True)
    if result["ranks"] != layout.ranks:
        return outcome | {"failure": f"the launcher started {result['ranks']} ranks, not {layout.ranks}"}
    data = study.data_path(folder, point.features)
    return result | {"known_answer": checks.against_generator(study, data, result)}


def _busy_cores() -> float:
    """How many of the cores that this study may use are at work, while it runs nothing itself."""
    shares = psutil.cpu_percent(_LOOK_SECONDS, percpu=True)
    return sum(shares[cpu] for cpu in usable_cpus() if cpu < len(shares)) / 100


def _launch(study: Study, layout: Point, words: list[str]) -> dict[str, Any]:
    flags = "--threads", str(layout.threads), "--progress", "none"
    command = [*launch_words(study, layout), *MPIPCA, *words, *flags]
    outcome: dict[str, Any] = {"command_line": shlex.join(command)}
    started = time.perf_counter()
    try:
        job = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            env=os.environ | {"OMP_NUM_THREADS": str(layout.threads)},
            errors="replace",
        )
    except OSError as error:
        return outcome | {"failure": f"{command[0]} cannot be started: {error.strerror}"}
    try:
        messages = job.communicate(timeout=study.timeout)[1]
    except subprocess.TimeoutExpired:
        return outcome | {"failure": f"it took more than --timeout {study.timeout:g} s"}
    finally:
        job.terminate()  # unlike a kill, this lets the launcher end its ranks
        job.wait()
    if job.returncode:
        own = [line for line in messages.splitlines() if line.startswith("mpipca: error")]
        outcome["failure"] = "\n".join(own) or f"{messages[-2000:]}exit status {job.returncode}"
    return outcome | {"wall_seconds": time.perf_counter() - started}
