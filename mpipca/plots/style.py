"""The look that all figures share, and their saving."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from mpipca.options import PathLike
from mpipca.storage.atomic import replacing

# Okabe and Ito's colours, which readers with colour blindness tell apart.
COLOURS = "#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9"
BLUE, RED = COLOURS[0], COLOURS[3]
GREY = "#777777"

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
    with matplotlib.rc_context(_SETTINGS):
        figure = Figure(figsize=inches, layout="constrained")
        draw(figure)
        with replacing(path) as temporary:
            figure.savefig(temporary, format=Path(path).suffix[1:].lower())


def label(text: str, longest: int = 28) -> str:
    """A user's name as it must be drawn: short, and never read as mathematics."""
    text = "".join(character if character.isprintable() else " " for character in text)
    return (text if len(text) <= longest else text[: longest - 1] + "…").replace("$", r"\$")
