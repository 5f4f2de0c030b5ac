"""The look that all figures share, and their saving."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from mpipca.arrays import Array
from mpipca.options import PathLike
from mpipca.storage.atomic import replacing

# Okabe and Ito's colours, which readers with colour blindness tell apart.
COLOURS = "#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9"
BLUE = COLOURS[0]
RED = COLOURS[3]
GREY = "#777777"
_USUAL_STEP = 0.5  # the quantile of a curve's steps
_GAP = 1.75  # usual steps: one missing month is a gap, and a long month is none

_SETTINGS: Any = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "savefig.dpi": 160,
    "pdf.fonttype": 42,
}


def save(path: PathLike, draw: Callable[[Any], None], inches: tuple[float, float]) -> None:
    """Let `draw` fill a new figure of this size, and write it atomically."""
    with matplotlib.rc_context(_SETTINGS):
        figure = Figure(figsize=inches, layout="constrained")
        draw(figure)
        with replacing(path) as temporary:
            figure.savefig(temporary, format=Path(path).suffix[1:].lower())


def panels(figure: Any, count: int, per_line: int, heading: str, sharex: bool = False) -> Any:
    """So many axes under a heading. Those that would fill up the last line are hidden."""
    figure.suptitle(heading)
    all_axes = figure.subplots(math.ceil(count / per_line), per_line, squeeze=False, sharex=sharex).ravel()
    for axes in all_axes[count:]:
        axes.set_visible(False)
    return all_axes[:count]


def broken_line(axes: Any, places: Array, values: Array, numbers: Array) -> None:
    """A curve that crosses no gap in its places, as their `numbers` measure those."""
    steps = np.abs(np.diff(numbers))
    usual = np.quantile(steps[steps > 0], _USUAL_STEP, method="lower") if (steps > 0).any() else np.inf
    gaps = 1 + np.flatnonzero(steps > _GAP * usual)
    places = np.insert(places, gaps, places[gaps])
    values = np.insert(values.astype(float), gaps, np.nan)
    is_drawn = np.r_[False, np.isfinite(values), False]
    is_alone = is_drawn[1:-1] & ~is_drawn[:-2] & ~is_drawn[2:]
    dots = {"marker": ".", "markersize": 2, "markevery": is_alone} if is_alone.any() else {}
    axes.plot(places, values, color=BLUE, linewidth=0.9, **dots)


def label(text: str, longest: int = 28) -> str:
    """A user's name as it must be drawn: short, and never read as mathematics."""
    text = "".join(character if character.isprintable() else " " for character in text)
    return (text if len(text) <= longest else text[: longest - 1] + "…").replace("$", r"\$")
