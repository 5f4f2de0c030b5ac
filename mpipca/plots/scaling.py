"""The figures of a scaling study, from the rows of its results."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.patches import Rectangle
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, NullLocator, PercentFormatter

from mpipca.clock import PHASES
from mpipca.errors import require
from mpipca.options import PathLike
from mpipca.plots import style

Rows = list[dict[str, Any]]

_KINDS = {"strong": "Strong scaling", "weak": "Weak scaling", "grid": "By features"}


def panels(kind: str, rows: Rows) -> dict[str, Callable[[Any], None]]:
    """Functions that each draw one figure on given axes."""
    rows = [row for row in rows if row["status"] == "ok"]
    if not rows:
        return {}
    if kind == "grid":
        found = {"grid": partial(_heat_map, rows), "speedup": partial(_curves, kind, rows, "speedup")}
    else:
        found = {name: partial(_curves, kind, rows, name) for name in ("seconds", "speedup", "efficiency")}
    return found | {"phases": partial(_phases, kind, rows)}


def draw(kind: str, rows: Rows, path: PathLike) -> None:
    """Save one figure with all the panels of a study."""
    drawers = list(panels(kind, rows).values())
    require(drawers, "No point of this study has run. Run it first.")

    def compose(figure: Any) -> None:
        for number, drawer in enumerate(drawers, 1):
            drawer(figure.add_subplot(2, 2, number))

    style.save(path, compose, (10.5, 7.5))


def _curves(kind: str, rows: Rows, measure: str, axes: Any) -> None:
    by = "features" if kind == "grid" else "threads"
    for number, value in enumerate(sorted({row[by] for row in rows})):
        own = [row for row in rows if row[by] == value]
        colour = style.COLOURS[number % len(style.COLOURS)]
        x, y = np.array([[row["cores"], row[measure]] for row in own]).T
        extremes = np.array([[row["seconds_min"], row["seconds_max"]] for row in own])
        ratios = extremes.T / [row["seconds"] for row in own]
        ends = y * (ratios if measure == "seconds" else 1 / ratios[::-1])
        label = f"{value:,} {by if value > 1 else by[:-1]}"
        axes.errorbar(x, y, np.abs(ends - y), color=colour, marker="o", capsize=3, label=label)
        crowded = np.array([row["oversubscribed"] for row in own])
        axes.plot(x[crowded], y[crowded], "o", color=colour, markerfacecolor="white", zorder=3)
    cores = np.array(sorted({row["cores"] for row in rows}))
    gain = cores / cores[0]
    ideal_seconds = rows[0]["seconds"] / (gain if kind == "strong" else gain**0)
    ideal = {"seconds": ideal_seconds, "speedup": gain, "efficiency": gain**0}
    axes.plot(cores, ideal[measure], "--", color=style.GREY, linewidth=1, label="ideal")
    if any(row["oversubscribed"] for row in rows):
        axes.plot([], [], "o", color=style.GREY, markerfacecolor="white", label="oversubscribed")
    axes.set_xscale("log", base=2)
    axes.set_xticks(cores, list(map(str, cores)))
    axes.xaxis.set_minor_locator(NullLocator())
    if measure == "efficiency":
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    if measure == "efficiency" or (kind == "weak" and measure == "seconds"):
        axes.set_ylim(0, 1.08 * axes.get_ylim()[1])
    else:
        axes.set_yscale("log")
        _plain_log_ticks(axes.yaxis, *axes.get_ylim())
    name = {"speedup": "scaled speed-up" if kind == "weak" else "speed-up"}.get(measure, measure)
    axes.set(
        title=f"{_KINDS[kind]}: {'time' if measure == 'seconds' else name}",
        xlabel="cores (ranks × threads)",
        ylabel=name + " per pass" * (rows[0]["per_pass"] and measure != "seconds"),
    )
    axes.grid(alpha=0.3)
    axes.legend()


def _phases(kind: str, rows: Rows, axes: Any) -> None:
    bottoms = np.zeros(len(rows))
    hatches = ["///" if row["oversubscribed"] else "" for row in rows]
    for phase, colour in zip(PHASES, style.COLOURS, strict=False):
        heights = [row[phase] for row in rows]
        look = {"color": colour, "hatch": hatches, "edgecolor": "white", "linewidth": 0}
        axes.bar(range(len(rows)), heights, 0.7, bottoms, label=phase, **look)
        bottoms += heights
    axes.plot([row["seconds"] for row in rows], "_", color="black", markersize=16, label="total")
    labels = [f"{row['ranks']}×{row['threads']}" + f"\n{row['features']}" * (kind == "grid") for row in rows]
    axes.set_xticks(range(len(rows)), labels, rotation=90 if len(rows) > 10 else 0)
    crowded = "; hatched: oversubscribed" * any(hatches)
    layouts = "ranks × threads" + ", features" * (kind == "grid") + crowded
    axes.set(title="Where the time went", xlabel=layouts, ylabel="seconds, mean over the ranks")
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))


def _heat_map(rows: Rows, axes: Any) -> None:
    layouts = sorted({(row["cores"], row["ranks"], row["threads"]) for row in rows})
    features = sorted({row["features"] for row in rows})
    seconds = np.full((len(features), len(layouts)), np.nan)
    norm = LogNorm(min(row["seconds"] for row in rows) / 1.01, max(row["seconds"] for row in rows) * 1.01)
    for row in rows:
        y = features.index(row["features"])
        x = layouts.index((row["cores"], row["ranks"], row["threads"]))
        seconds[y, x] = row["seconds"]
        ink = "black" if norm(row["seconds"]) > 0.55 else "white"
        text = f"{row['seconds']:.3g}" + " *" * row["oversubscribed"]
        axes.text(x, y, text, ha="center", va="center", color=ink)
        if row["oversubscribed"]:
            hatching = Rectangle((x - 0.5, y - 0.5), 1, 1, fill=False, hatch="/", edgecolor=ink, linewidth=0)
            axes.add_patch(hatching)
    image = axes.imshow(seconds, origin="lower", aspect="auto", norm=norm)
    bar = axes.figure.colorbar(image, label="seconds")
    _plain_log_ticks(bar.ax.yaxis, norm.vmin or 1, norm.vmax or 1)
    axes.set_xticks(range(len(layouts)), [f"{ranks}×{threads}" for _, ranks, threads in layouts])
    axes.set_yticks(range(len(features)), [f"{number:,}" for number in features])
    crowded = "; *: oversubscribed" * any(row["oversubscribed"] for row in rows)
    axes.set(title="Time by threads and features", xlabel="ranks × threads" + crowded, ylabel="features")


def _plain_log_ticks(axis: Any, low: float, high: float) -> None:
    steps = (1, 1.5, 2, 3, 4, 6, 8) if high < 10 * low else (1, 2, 5) if high < 1000 * low else (1,)
    axis.set_major_locator(LogLocator(subs=steps))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_formatter(NullFormatter())
