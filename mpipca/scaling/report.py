"""A study's results as a CSV table, figures and one self-contained page."""

import base64
import csv
import io
import shlex
from importlib.resources import files
from pathlib import Path

from mpipca.errors import InputError, import_extra, warn
from mpipca.scaling.analysis import COLUMNS, Row, amdahl_fraction, doubts, results
from mpipca.scaling.study import Study, read_json
from mpipca.storage.atomic import write_text
from mpipca.storage.spreadsheets import escaped


def build(folder: Path) -> list[Row]:
    """Write a study's table, figures and page into its folder, and return the table's rows."""
    study = Study.load(folder)
    rows = results(study, folder)
    for doubt in doubts(rows):
        warn(f"These times cannot be trusted. {doubt}")
    table = io.StringIO()
    values = ([row[name] for name in COLUMNS] for row in rows)
    cells = ([escaped(one) if isinstance(one, str) else one for one in line] for line in values)
    csv.writer(table, lineterminator="\n").writerows([COLUMNS, *cells])
    write_text(folder / "results.csv", table.getvalue())
    try:
        jinja2, _ = (import_extra(module, "plot", "The report") for module in ("jinja2", "matplotlib"))
    except InputError as error:
        warn(f"Only results.csv is written. {error}, then run mpipca scale report {folder}")
        return rows

    from mpipca.plots import scaling, style

    images = {}
    for name, draw in scaling.panels(study.kind, rows).items():
        style.save(folder / f"{name}.png", lambda figure, draw=draw: draw(figure.subplots()), (5.6, 4))  # type: ignore[misc]
        images[name] = base64.b64encode((folder / f"{name}.png").read_bytes()).decode()
    template = files(__package__).joinpath("report.html.jinja").read_text(encoding="utf-8")
    page = jinja2.Template(template, autoescape=True, trim_blocks=True, lstrip_blocks=True).render(
        study=study,
        fit=shlex.join(study.fit),
        rows=rows,
        doubts=doubts(rows),
        images=images,
        serial=amdahl_fraction(rows) if study.kind == "strong" else None,
        machine=read_json(folder / "machine.json") if (folder / "machine.json").exists() else {},
    )
    write_text(folder / "report.html", page)
    return rows
