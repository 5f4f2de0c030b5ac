"""The manual's figures of speed: time against loss for k-means, and scaling."""

from matplotlib.figure import Figure


def draw(points, path):
    """`points` has the seconds and the msd of each program, by its label."""
    figure = Figure(figsize=(6, 3.8), layout="constrained")
    base = points.get("e-means", min(points.values()))[1]
    axes = figure.subplots()
    excess = {label: (x, 100 * (msd / base - 1)) for label, (x, msd) in points.items()}
    axes.plot(
        *zip(*(excess[label] for label in excess if label.startswith("mpipca")), strict=True), color="#0072B2"
    )
    for label, point in excess.items():
        axes.plot(*point, "o", color="#0072B2" if label.startswith("mpipca") else "#D55E00")
        axes.annotate(label, point, (5, 5), textcoords="offset points", fontsize=9)
    axes.set(
        title="Embeddings, k = 2,048", xlabel="seconds, whole process", ylabel="msd above that of e-means, %"
    )
    axes.set_xlim(0, 1.2 * axes.get_xlim()[1])
    axes.grid(alpha=0.3)
    figure.savefig(path, dpi=130)


def draw_scaling(strong, weak, path):
    """`weak`, and each case of `strong`, has the seconds by the number of ranks."""
    figure = Figure(figsize=(9, 3.8), layout="constrained")
    left, right = figure.subplots(1, 2)
    ranks = sorted({count for seconds in (*strong.values(), weak) for count in seconds})
    left.plot(ranks, [count / ranks[0] for count in ranks], ":", color="grey", label="ideal")
    for name, seconds in strong.items():
        left.plot(list(seconds), [seconds[ranks[0]] / own for own in seconds.values()], "o-", label=name)
    left.set(title="Strong scaling, simulated", ylabel=f"gain over {ranks[0]} ranks")
    left.set_yscale("log", base=2)
    left.yaxis.set_major_formatter("{x:g}")
    left.legend(fontsize=9)
    right.plot(list(weak), list(weak.values()), "o-", color="black")
    right.set(title="Weak scaling, simulated", ylabel="seconds, with 100 MB a rank")
    right.set_ylim(0, 1.3 * max(weak.values(), default=1))
    for axes in left, right:
        axes.set_xscale("log", base=2)
        axes.set_xlim(ranks[0] / 1.2, ranks[-1] * 1.2)  # a panel without points has no range of its own
        axes.set_xticks(ranks, map(str, ranks))
        axes.set_xlabel("ranks")
        axes.grid(alpha=0.3)
    figure.savefig(path, dpi=130)
