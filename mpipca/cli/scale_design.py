"""From the flags of `mpipca scale` to a study, with every mistake found before the first launch."""

import json
import os
import subprocess
from dataclasses import replace
from typing import Any

from mpipca.cli.fits import kmeans, pca
from mpipca.declaring import flag
from mpipca.errors import require
from mpipca.options import ReadOptions
from mpipca.sagemaker import with_hyperparameters
from mpipca.scaling.launchers import MPIPCA, launch_words
from mpipca.scaling.study import Study

_SET_BY_THE_STUDY = ("output", "json", "threads", "row_range", "checkpoint", "dry_run", "shape", "ranks")
_CHANGE_THE_ANSWER = ("standardize", "init", *ReadOptions.declared())


def design(kind: str, given: dict[str, Any]) -> Study:
    """The study that the flags ask for. A dry run of its fit checks them, and gives the mode."""
    fit = list(given["fit"])
    path = given["input"] and os.path.abspath(given["input"])
    settings = _parse(fit)
    features = given["features"]
    rows = given.get("rows")
    per_core = given.get("rows_per_core")
    ranks = given["ranks"] or [1]
    threads = given["threads"] or [1]
    has_data = path or (features and (rows or per_core))
    require(has_data, "Give --input, or --rows and --features for generated data.")
    require(kind == "grid" or len(features or ()) <= 1, "Only grid takes a list for --features.")
    most_rows = rows or (per_core or 0) * ranks[-1] * threads[-1]
    matrix = [path] if path else ["--shape", f"{most_rows}x{features[-1]}"]
    plan = _dry_run([*fit, *matrix, "--ranks", str(ranks[-1])])
    shape = [plan["n_samples"], plan["n_features"]]
    features = features or shape[1:]
    require(
        most_rows <= shape[0] and features[-1] <= shape[1],
        f"The study needs {most_rows:,} x {features[-1]:,}, "
        f"and {path} is {shape[0]:,} x {shape[1]:,}. Ask for less.",
    )
    is_plain = not path and not any(settings.get(name) for name in _CHANGE_THE_ANSWER)
    study = Study(
        kind=kind,
        fit=fit,
        ranks=ranks,
        threads=threads,
        features=features,
        rows=None if per_core else rows or shape[0],
        rows_per_core=per_core,
        input=path,
        input_shape=shape if path else None,
        data_dir=given["data_dir"] and os.path.abspath(given["data_dir"]),
        mode=plan["mode"],
        k=settings.get("n_clusters"),
        # Other k-means modes may end in a local optimum, and randomized only estimates.
        has_known_answer=is_plain and plan["mode"] not in ("randomized", "lloyd", "minibatch"),
        **{name: given[name] for name in ("repeats", "launcher", "cores_per_node", "timeout")},
    )
    if given["slurm"] or given["submit"]:
        has_room = threads[-1] <= given["cores_per_node"]
        require(has_room, f"A node has no room for {threads[-1]} threads. Ask for fewer.")
    if study.launcher is not None or not (given["slurm"] or given["submit"]):
        launch_words(study, replace(study.points[-1], ranks=ranks[-1]))
    return study


def _parse(fit: list[str]) -> dict[str, Any]:
    require(fit[0] in ("pca", "kmeans"), f"After -- comes pca or kmeans with its flags, not {fit[0]!r}.")
    settings = (pca if fit[0] == "pca" else kmeans).make_context(f"mpipca {fit[0]}", fit[1:]).params
    require(
        not settings["inputs"], "The fit command takes no input here. Give it to the study, with --input."
    )
    for name in _SET_BY_THE_STUDY:
        is_unset = settings[name] is None
        require(is_unset, f"The study sets {flag(name)} itself. Take it out of the fit command.")
    return with_hyperparameters(fit[0], settings)


def _dry_run(words: list[str]) -> dict[str, Any]:
    command = [*MPIPCA, *words, "--dry-run", "--json", "-"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    require(not done.returncode, done.stderr.rpartition("mpipca: error: ")[2].strip())
    return json.loads(done.stdout)
