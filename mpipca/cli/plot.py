from pathlib import Path
from typing import Any

import click

from mpipca.cli import flags
from mpipca.cli.job import job
from mpipca.errors import InputError, import_extra, require


@click.command()
@click.argument("file")
@click.argument("more", metavar="[ASSIGNMENTS]", required=False)
@flags.output("FIGURE", "The figure: .png, .svg or .pdf.")
@flags.value("-k", "N", "How many components, centres or series to draw.", click.IntRange(1, 400))
@flags.value("--assignments", "FILE", "Colour scores by these clusters.")
@flags.value("--color-by", "LABEL", "Colour scores by this label, such as obs/batch or time.season.")
def plot(
    file: str, more: str | None, assignments: str | None, color_by: str | None, k: int | None, output: str
) -> None:
    """Draw a model, scores or a scaling study.

    \b
    Example:
      mpipca plot model.h5 -o model.png
      mpipca plot scores.h5 --assignments clusters.h5 -o scores.pdf
    """
    require(Path(output).suffix.lower() in (".png", ".svg", ".pdf"), f"Name {output} .png, .svg or .pdf.")
    with job({"output": output}) as runtime:
        runtime.group.on_root(_draw, file, assignments or more, color_by, k, runtime.workspace, output)
        if runtime.group.is_root:
            print(f"Wrote {output}.")


def _draw(
    file: str, assignments: str | None, color_by: str | None, k: int | None, workspace: Any, output: str
) -> None:
    import_extra("matplotlib", "plot", "Drawing")
    from mpipca.models.loading import load_outline
    from mpipca.plots import files, models, scaling
    from mpipca.scaling.analysis import results
    from mpipca.scaling.study import Study
    from mpipca.storage.atomic import check_outputs
    from mpipca.storage.documents import kind_of

    path = Path(file).parent if Path(file).name in ("results.csv", "study.json") else Path(file)
    check_outputs([output], filter(None, [file, assignments]))
    kind: Any = "study" if path.is_dir() else kind_of(path)
    kind = "scores" if kind is None and path.suffix.lower() in (".h5ad", ".parquet", ".eigenvec") else kind
    can_colour = kind == "scores" or not (assignments or color_by)
    require(can_colour, f"Only scores are coloured, and {file} holds none.")
    if kind == "study":
        study = Study.load(path)
        scaling.draw(study.kind, results(study, path), output)
    elif kind in ("pca", "kmeans"):
        models.draw(load_outline(path, k or models.MOST_BY_DEFAULT), k, output)
    elif kind == "scores":
        files.draw_scores(file, assignments, color_by, k, workspace, output)
    else:
        raise InputError(f"{file} is not a model, a file of scores or a study's folder. Give one of those.")
