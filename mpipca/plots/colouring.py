"""The colours that a label gives the rows, and their legend."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.patches import Patch

from mpipca.arrays import Array, spans
from mpipca.labels.rows import PIECE_ROWS, Label, as_texts, settled
from mpipca.plots import style

PALETTE = np.array([*colormaps["tab10"](range(10)), *colormaps["Dark2"](range(7))])[:, :3]
NO_VALUE = (0.8, 0.8, 0.8)
_MOST_CLASSES = 5000


@dataclass
class Colouring:
    """The colours of the rows, by a label.

    Few values, and text, get one each; other numbers lie on a scale.
    """

    name: str
    label: Label
    is_code: bool = False  # its numbers only name things
    classes: dict[str, int] = field(default_factory=dict)
    scale: ScalarMappable | None = None

    def survey(self, n_rows: int) -> None:
        """Read the label once, to find its classes or its range."""
        distinct: set[Any] = set()
        low = np.inf
        high = -np.inf
        is_number = True
        for part in spans(0, n_rows, PIECE_ROWS):
            values = settled(self.label.read(part.start, part.stop))
            if is_number := is_number and values.dtype.kind in "iuf":
                values = values[np.isfinite(values) & ~(self.is_code & (values < 0))]
                low = values.astype(float).min(initial=low)
                high = values.astype(float).max(initial=high)
            if len(distinct) <= _MOST_CLASSES:
                distinct |= set(np.unique(values).tolist() if is_number else as_texts(values)) - {""}
        if is_number and len(distinct) > len(PALETTE) and not self.is_code:
            palette = colormaps["viridis"].with_extremes(bad=NO_VALUE)
            self.scale = ScalarMappable(Normalize(low, high), palette)
        ordered = sorted(distinct, key=None if is_number else str)
        self.classes = {str(value): number for number, value in enumerate(ordered)}

    def colours(self, part: slice) -> Array:
        """The colour of each row in a range."""
        values = settled(self.label.read(part.start, part.stop))
        if self.scale:
            return np.asarray(self.scale.to_rgba(values.astype(float)))[:, :3]
        values = np.array(as_texts(values)) if values.dtype.kind == "O" else values
        distinct, places = np.unique(values, return_inverse=True)
        numbers = [self.classes.get(text, -1) for text in as_texts(distinct)]
        return np.array([NO_VALUE if one < 0 else PALETTE[one % len(PALETTE)] for one in numbers])[places]

    def explain(self, figure: Any, axes: Any) -> None:
        """Draw the legend or the colour bar."""
        if self.scale:
            figure.colorbar(self.scale, ax=axes, label=style.label(self.name))
        elif len(self.classes) <= len(PALETTE):
            handles = [Patch(color=PALETTE[number]) for number in self.classes.values()]
            labels = map(style.label, self.classes)
            figure.legend(handles, labels, title=style.label(self.name), loc="outside right center")
        else:
            axes.set_title(f"{axes.get_title()}, by {style.label(self.name)}; colours repeat")
