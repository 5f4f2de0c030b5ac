"""The commands of scaling studies."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mpipca.cli import flags
from mpipca.cli.job import load_numpy_quietly, ranks
from mpipca.errors import require

if TYPE_CHECKING:
    from mpipca.scaling.analysis import Row

_COUNT = click.IntRange(1)
_CLASSIC = ["pca", "-k", "1", "--mode", "power", "--no-subtract-mean", "--tol", "1e-6"]


def _counts(text: str) -> list[int]:
    if not all(word.strip().isdecimal() and int(word) for word in text.split(",")):
        raise ValueError(f"{text!r} is not a list of counts, such as 1,2,4.")
    return sorted({int(word) for word in text.split(",")})


_rows = flags.value("--rows", "N", "Rows at every point. [default: all of --input]", _COUNT)
_fit = click.argument("fit", metavar="-- FIT-COMMAND", nargs=-1, required=True)
_study = flags.together(
    flags.value("--ranks", "LIST", "Rank counts, such as 1,2,4. [default: 1]", _counts),
    flags.value("--threads", "LIST", "Threads per rank. [default: 1]", _counts),
    flags.value("--features", "D", "Columns of generated data; a list for grid.", _counts),
    flags.output("DIR", "The study's folder. Running again does only what is missing."),
    flags.value("--input", "FILE", "Your data, instead of generated data."),
    flags.value("--data-dir", "DIR", "Where generated data goes. [default: in the study's folder]"),
    flags.value("--repeats", "N", "Timed runs per point. [default: 3]", _COUNT, default=3),
    flags.value(
        "--launcher", "TEMPLATE", "With {ranks} and {threads}. [default: binds ranks to their cores]"
    ),
    flags.value("--timeout", "SECONDS", "Fail a run that takes longer.", click.FloatRange(0, min_open=True)),
    flags.switch("--slurm", help="Write batch scripts instead of running."),
    flags.switch("--submit", help="Write them and send them."),
    flags.value("--partition", "NAME", "For the batch scripts."),
    flags.value("--account", "NAME", "For the batch scripts."),
    flags.value("--time", "LIMIT", "Of each batch job. [default: 01:00:00]", default="01:00:00"),
    flags.value("--cores-per-node", "N", "[default: what sinfo says]", _COUNT),
    flags.value("--sbatch", "LINE", "A further #SBATCH line; may be repeated.", multiple=True),
    flags.value("--setup", "FILE", "Shell lines for the scripts, such as module load."),
)


@click.group()
def scale() -> None:
    """Time a fit on more and more cores, and report how it scales.

    \b
    Example:
      mpipca scale strong --ranks 1,2,4 --rows 1000000 --features 512 -o study -- pca -k 10
    """


@scale.command()
@_rows
@_study
@_fit
def strong(**given: Any) -> None:
    """The same data on more and more cores.

    \b
    Example:
      mpipca scale strong --ranks 1,2,4 --input data.h5 -o study -- pca -k 10 --mode regular
    """
    _start("strong", given)


@scale.command()
@flags.value("--rows-per-core", "N", "Rows for each rank x thread.", _COUNT, required=True)
@_study
@_fit
def weak(**given: Any) -> None:
    """Data that grows with the cores.

    \b
    Example:
      mpipca scale weak --ranks 1,2,4 --rows-per-core 250000 --features 64 -o study -- kmeans -k 50
    """
    _start("weak", given)


@scale.command()
@_rows
@_study
@_fit
def grid(**given: Any) -> None:
    """Time against threads and features, as a heat map.

    \b
    Example:
      mpipca scale grid --threads 1,2,4 --rows 20000 --features 1000,2000 -o study -- pca -k 10
    """
    _start("grid", given)


@scale.command()
@flags.switch("--small", help="1,000 to 4,000 features on 1 and 2 threads, which fits a laptop.")
@_rows
@_study
def power(small: bool | None, **given: Any) -> None:
    """The classic grid, of the uncentred power method.

    It runs from 10,000 features up, on 1 to 16 threads.

    \b
    Example:
      mpipca scale power --small -o study
    """
    defaults = {"rows": 10_000, "features": [10_000, 15_000, 20_000, 25_000], "threads": [1, 2, 4, 8, 16]}
    if small:
        defaults = {"rows": 4000, "features": [1000, 2000, 4000], "threads": [1, 2]}
    filled = {name: given[name] or value for name, value in defaults.items()}
    _start("grid", given | filled | {"fit": _CLASSIC})


@scale.command()
@click.argument("folder", metavar="DIR", type=Path)
@flags.value("--nodes", "N", "Only the points on N nodes, and no report.", _COUNT)
@flags.switch("--data-only", help="Only generate the data.")
def run(folder: Path, nodes: int | None, data_only: bool | None) -> None:
    """Do what is missing of a saved study. The batch scripts call this.

    \b
    Example:
      mpipca scale run study
    """
    _require_alone()
    from mpipca.scaling import report, runner
    from mpipca.scaling.study import Study

    study = Study.load(folder)
    folder = folder.absolute()
    if data_only:
        return runner.make_data(study, folder)
    runner.run(study, folder, nodes)
    return None if nodes else _show(folder, report.build(folder))


@scale.command(name="report")
@click.argument("folder", metavar="DIR", type=Path)
def rebuild(folder: Path) -> None:
    """Build a study's table, figures and page again.

    \b
    Example:
      mpipca scale report study
    """
    with ranks() as group:
        from mpipca.scaling import report

        group.on_root(lambda: _show(folder, report.build(folder)))


def _start(kind: str, given: dict[str, Any]) -> None:
    _require_alone()
    from mpipca.cli.scale_design import design
    from mpipca.parallel.limits import number_in
    from mpipca.scaling import batch, report, runner

    folder = Path(os.path.abspath(given["output"]))
    for_slurm = given["slurm"] or given["submit"]
    site = batch.Site(given["partition"], given["account"], given["time"], given["sbatch"], given["setup"])
    if for_slurm:
        given["cores_per_node"] = given["cores_per_node"] or batch.cores_per_node(site.partition)
    elif "SLURM_JOB_ID" in os.environ and given["launcher"] is None and not given["cores_per_node"]:
        given["cores_per_node"] = min(batch.cores_per_node(None), number_in("SLURM_CPUS_ON_NODE") or 2**31)
    study = design(kind, given)
    study.save(folder)
    if for_slurm:
        script = batch.write_scripts(study, folder, site)
        print(batch.cost(study, folder, site), flush=True)
        advice = f"Wrote the batch scripts. Send them with: bash {script}"
        print(batch.submit(script) if given["submit"] else advice)
    else:
        runner.run(study, folder)
        _show(folder, report.build(folder))


def _require_alone() -> None:
    load_numpy_quietly()
    from mpipca.parallel.launcher import is_alone

    require(is_alone(), "A study launches its own jobs. Start mpipca scale without mpirun or srun.")


def _show(folder: Path, rows: list["Row"]) -> None:
    layout = f"{'ranks':>6} {'threads':>7} {'rows':>13} {'features':>8}"
    print(f"{layout} {'seconds':>9} {'speed-up':>8} {'efficiency':>10}")
    for row in rows:
        line = f"{row['ranks']:>6} {row['threads']:>7} {row['rows']:>13,} {row['features']:>8,}"
        if row["status"] == "ok":
            line += f" {row['seconds']:>9.3f} {row['speedup']:>8.2f} {row['efficiency']:>10.0%}"
            line += "  oversubscribed" * row["oversubscribed"]
            print(line + "  read from storage" * (not row["page_cache"]))
        else:
            print(f"{line}  {row['check'] or row['status']}")
    print(f"\nThe results are in {folder}: results.csv, and report.html with its figures.")
    has_results = any(row["status"] != "failed" for row in rows)
    require(has_results, f"Every point failed: {rows[0]['failure']} Mend that and run the study again.")
