"""The command that describes files and the machine."""

from typing import Any

import click

from mpipca.cli import flags
from mpipca.cli.job import job, report, table
from mpipca.cli.tables import kmeans_table, pca_table
from mpipca.declaring import pick
from mpipca.options import ReadOptions
from mpipca.units import count, format_size


@flags.command(ReadOptions)
@click.argument("files", metavar="[FILE]...", nargs=-1)
@flags.record
def info(files: tuple[str, ...], **given: Any) -> None:
    """Describe a data file, a model, or this machine.

    With no file, it shows the MPI, BLAS, cores and versions in use.

    \b
    Example:
      mpipca info data.h5
    """
    with job(given) as runtime:
        from mpipca.api import describing
        from mpipca.models.loading import load_outline
        from mpipca.models.pca import PCAModel
        from mpipca.storage.atomic import check_outputs
        from mpipca.storage.documents import kind_of

        group = runtime.group
        resources = runtime.resources
        heading = ""
        group.on_root(check_outputs, runtime.outputs, files)
        kind = group.on_root(kind_of, files[0]) if len(files) == 1 else None
        if not files:
            facts = describing.machine()
            facts["this job"] = (
                f"{count(group.size, 'rank')} x {count(resources.threads, 'thread')} on "
                f"{count(resources.nodes, 'node')}, {format_size(resources.memory)} a rank"
            )
        elif kind in (None, "data") or given["dataset"]:
            facts = describing.data_file(runtime, list(files), pick(ReadOptions, given))
        else:
            facts = group.on_root(describing.stored_file, files[0], kind)
            if kind in ("pca", "kmeans"):
                model = group.on_root(load_outline, files[0])
                heading = (pca_table(model) if isinstance(model, PCAModel) else kmeans_table(model)) + "\n\n"
        report(group, given, facts, heading + table({name: _shown(value) for name, value in facts.items()}))


def _shown(value: object) -> str:
    parts = [f"{name} {item}" for name, item in value.items()] if isinstance(value, dict) else [str(value)]
    return ", ".join(parts)
