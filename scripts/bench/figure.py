"""Time against loss, for several k-means programs."""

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
