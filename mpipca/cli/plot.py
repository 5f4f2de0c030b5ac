"""The command that draws figures."""

import re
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
@flags.value("--components", "I,J...", "Which components to draw, from 1.")
@flags.value("--assignments", "FILE", "Colour scores by these clusters.")
@flags.value("--color-by", "LABEL", "Colour scores by this label, such as obs/batch or time.season.")
def plot(file: str, more: str | None, output: str, **given: Any) -> None:
    """Draw a model, a result or a scaling study.

    \b
    Example:
      mpipca plot model.h5 -o model.png
      mpipca plot scores.h5 --assignments clusters.h5 -o scores.pdf
    """
    require(Path(output).suffix.lower() in (".png", ".svg", ".pdf"), f"Name {output} .png, .svg or .pdf.")
    given |= {"assignments": given["assignments"] or more, "components": _components(given["components"])}
    with job({"output": output}) as runtime:
        runtime.group.on_root(lambda: _draw(file, runtime.workspace, output, **given))
        if runtime.group.is_root:
            print(f"Wrote {output}.")


def _components(text: str | None) -> list[int]:
    """The places, from 0, of the components that --components names."""
    is_list = text is None or re.fullmatch(r"[1-9]\d*(, *[1-9]\d*)*", text)
    require(is_list, f"--components {text} is not a list of numbers from 1. Write it like 1,3.")
    return list(dict.fromkeys(int(word) - 1 for word in text.split(","))) if text else []


def _draw(
    file: str,
    workspace: Any,
    output: str,
    k: int | None,
    components: list[int],
    assignments: str | None,
    color_by: str | None,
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
    has_components = kind in ("pca", "scores") or not components
    require(has_components, f"{file} holds no components. Leave out --components.")
    if kind == "study":
        study = Study.load(path)
        scaling.draw(study.kind, results(study, path), output)
    elif kind in ("pca", "kmeans"):
        needed = max(components) + 1 if components else k or models.MOST_BY_DEFAULT
        models.draw(load_outline(path, needed), k, output, components)
    elif kind == "scores":
        files.draw_scores(file, assignments, color_by, k, workspace, output, components)
    elif kind == "assignments":
        files.draw_clusters(file, workspace, output)
    elif kind == "reconstruction":
        files.draw_reconstruction(file, k, workspace, output)
    else:
        raise InputError(f"{file} is not a model, a result of one or a study's folder. Give one of those.")
