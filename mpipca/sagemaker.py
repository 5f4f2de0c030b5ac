"""SageMaker's hyperparameters, a map of strings, as mpipca's options."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from mpipca.errors import InputError, require, suggestion


def _boolean(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise ValueError("give true or false")
    return text.lower() == "true"


def _count_or_auto(text: str) -> int | str:
    return text if text == "auto" else int(text)


def _metrics(text: str) -> None:
    """Both metrics are always reported."""
    names = [name.strip(" '\"\\") for name in text.strip("[]").split(",")]
    if not set(names) <= {"msd", "ssd"}:
        raise ValueError('give a list of "msd" and "ssd"')


_Names = dict[str, tuple[str, Callable[[str], Any]]]
_SHARED: _Names = {
    "feature_dim": ("feature_dim", int),
    "mini_batch_size": ("mini_batch_size", int),
    "force_dense": ("force_dense", lambda text: None),  # SageMaker's SDK adds it; it changes no result
}
_NAMES: dict[str, _Names] = {
    "pca": {
        **_SHARED,
        "num_components": ("n_components", int),
        "algorithm_mode": ("mode", lambda text: "regular" if text == "stable" else text),
        "extra_components": ("extra_components", int),
        "subtract_mean": ("subtract_mean", _boolean),
    },
    "kmeans": {
        **_SHARED,
        "k": ("n_clusters", int),
        "eval_metrics": ("eval_metrics", _metrics),
        **{name: (name, str) for name in ("init_method", "local_lloyd_init_method")},
        **{name: (name, int) for name in ("epochs", "half_life_time_size", "local_lloyd_max_iter")},
        **{name: (name, _count_or_auto) for name in ("extra_center_factor", "local_lloyd_num_trials")},
        "local_lloyd_tol": ("local_lloyd_tol", float),
    },
}
_DEFAULT_MODE = {"pca": "regular", "kmeans": "minibatch"}


def with_hyperparameters(algorithm: str, keywords: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords, over the values of their `hyperparameters` (a file or a map), if they name any."""
    given = {name: value for name, value in keywords.items() if value is not None}
    if "hyperparameters" not in given:
        return given
    options: dict[str, Any] = {"mode": _DEFAULT_MODE[algorithm]}
    known = _NAMES[algorithm]
    for name, value in _read(given.pop("hyperparameters")).items():
        if name.startswith(("_", "sagemaker_")):  # the service's own settings, such as _kvstore
            continue
        require(
            name in known,
            f"SageMaker's {algorithm} has no hyperparameter {name!r}. {suggestion(name, known)}",
        )
        option, parse = known[name]
        try:
            options[option] = parse(str(value).strip().strip('"'))
        except ValueError as error:
            raise InputError(f"The hyperparameter {name} cannot be {value!r} ({error}).") from None
    if "variance" in given:
        options.pop("n_components", None)
    return {name: value for name, value in options.items() if value is not None} | given


def _read(source: Any) -> Mapping[str, Any]:
    try:
        values = source if isinstance(source, Mapping) else json.loads(Path(source).read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read the hyperparameters in {source}: {error}. Give a JSON file.") from None
    require(isinstance(values, Mapping), f"{source} must hold one JSON map of hyperparameters.")
    return values.get("HyperParameters", values)  # as a training job's description holds them
