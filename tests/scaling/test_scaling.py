import csv
import json
import shlex
import shutil
from pathlib import Path

import pytest
from jobs import MPIRUN, ROOT, cli, finish, refusal, start
from matrices import blobs, write

from mpipca.parallel.limits import usable_cpus

pytestmark = pytest.mark.mpi
SMALL = "--rows 20000 --features 16 --repeats 1 -o study"


def results(folder="study"):
    with open(f"{folder}/results.csv") as file:
        return list(csv.DictReader(file))


@pytest.mark.campaign
def test_a_strong_study_from_launch_to_report():
    crowded = len(usable_cpus()) + 1
    study = f"scale strong --ranks 1,2 --threads 1,{crowded} {SMALL} --repeats {{}} -- pca -k 3"
    cli(study.format(1))
    first = {path: path.read_text() for path in Path("study/runs").iterdir()}
    cli(study.format(2))
    assert len(first) == 4 and all(path.read_text() == text for path, text in first.items())
    assert "run 1" not in cli(study.format(2)).stderr

    rows = {(int(row["ranks"]), int(row["threads"])): row for row in results()}
    base, two = rows[1, 1], rows[2, 1]
    totals = [json.loads(path.read_text())["seconds"]["total"] for path in Path("study/runs").glob("2x1-*")]
    speedup = float(base["seconds"]) / (sum(totals) / 2)
    assert [
        float(two[name]) for name in ("speedup", "efficiency", "serial_fraction", "seconds_max")
    ] == pytest.approx([speedup, speedup / 2, min(1, max(0, 2 / speedup - 1)), max(totals)])
    assert float(two["gflops"]) == pytest.approx(20_000 * 16**2 / 1e9 / float(two["seconds"]))
    assert (base["oversubscribed"], rows[1, crowded]["oversubscribed"]) == ("False", "True")
    assert (two["mode"], two["check"]) == ("regular", "known answer, same as on fewer cores")
    page = Path("study/report.html").read_text()
    assert page.count("data:image/png") == len(list(Path("study").glob("*.png"))) == 4
    assert all(word in page for word in ("BLAS", "Oversubscribed", "--threads", "page cache"))
    cli("plot study -o study.pdf")
    assert "another fit command" in refusal(study.format(2), "--whiten")

    path = next(Path("study/runs").glob("2x1-*"))
    path.write_text(json.dumps(json.loads(path.read_text()) | {"explained_variance": [1, 0.4, 0.2]}))
    cli("scale report study")
    assert [row["status"] for row in results()].count("wrong") == 1


@pytest.mark.campaign
def test_a_weak_study_of_a_users_file_is_checked_by_a_reference_run():
    write("<b>x.h5", blobs(9000, 4, 3)[0])
    cli(
        "scale weak --ranks 1,2 --rows-per-core 4000 --repeats 1 --input <b>x.h5 -o study "
        "-- kmeans -k 3 --mode lloyd --max-iter 1"
    )
    one, two = results()
    assert (one["rows"], two["rows"], two["check"]) == ("4000", "8000", "same as on fewer cores")
    assert float(two["efficiency"]) == pytest.approx(float(one["seconds"]) / float(two["seconds"]))
    assert "<b>" not in Path("study/report.html").read_text()


@pytest.mark.campaign
def test_the_classic_grid():
    cli("scale power --small --rows 500 --features 50,120 --repeats 1 -o study")
    assert [(row["features"], row["threads"], row["mode"], row["status"]) for row in results()] == [
        (features, threads, "power", "ok") for features in ("50", "120") for threads in "12"
    ]
    assert Path("study/grid.png").exists()


@pytest.mark.campaign
def test_a_failed_point_is_recorded_and_done_later():
    Path("launch").write_text(
        f'[ "$1" = 2 ] && [ ! -e mended ] && echo no nodes >&2 && exit 9\nexec {shlex.join(MPIRUN)} -n "$@"'
    )
    study = ["scale strong --ranks 1,2,3", SMALL, "--launcher", Path("sh launch {ranks}"), "-- kmeans -k 3"]
    assert "the study goes on" in cli(*study).stderr
    assert [row["status"] for row in results()] == ["ok", "failed", "ok"]
    assert "no nodes" in Path("study/report.html").read_text()
    Path("mended").touch()
    assert cli(*study).stderr.count("run 1") == 1
    assert [row["status"] for row in results()] == ["ok"] * 3


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("-- pca", "Give either -k"),
        ("-- pca -k 99", "at most 16"),
        ("-- pca -k 2 --threads 4", "sets --threads itself"),
        ("-- transform", "pca or kmeans"),
        ("--launcher {cores} -- pca -k 2", "--launcher cannot be filled in"),
        ("--ranks 1,x -- pca -k 2", "not a list of counts"),
    ],
)
def test_mistakes_are_found_before_any_launch(words, message):
    assert message in refusal("scale strong", SMALL, words)
    assert not Path("study").exists()


def test_batch_scripts_keep_users_text_as_text():
    Path("modules.sh").write_text("module load site-mpi\n")
    folder = Path("a $(touch run) study")
    flags = "--slurm --cores-per-node 4 --partition short --sbatch=--qos=low --setup modules.sh"
    study = "scale strong --ranks 1,2,8 --threads 2 --rows 131072 --features 8 --time 90"
    told = cli(study, flags, "-o", folder, "-- pca -k 2").stdout
    assert "writes 4M of data" in told and "at most 9 node-hours" in told
    assert '"afterok:$data,afterany:$run" nodes-4' in (folder / "slurm/submit.sh").read_text()
    assert sorted(path.stem for path in (folder / "slurm").iterdir()) == [
        "data",
        "nodes-1",
        "nodes-4",
        "report",
        "submit",
    ]
    text = (folder / "slurm/nodes-4.sbatch").read_text()
    assert all(
        line in text
        for line in ("--nodes=4", "--exclusive", "--partition=short", "#SBATCH --qos=low", "module load")
    )
    finish(start(["bash", folder / "slurm/report.sbatch"]))
    assert not Path("run").exists() and {row["status"] for row in results(folder)} == {"missing"}


@pytest.mark.parametrize(
    ("change", "doubt"),
    [
        ({}, None),
        ({"busy_cores": 1}, "other programs"),
        ({"total": 0.1}, "under 0.5 s"),
        ({"total": 30}, "apart"),
    ],
)
@pytest.mark.quick_cases(2)
def test_a_report_says_when_it_cannot_be_trusted(change, doubt):
    shutil.copytree(ROOT / "tests/stored/v2/study", "study")
    study = json.loads(Path("study/study.json").read_text())
    Path("study/study.json").write_text(json.dumps(study | {"repeats": 2}))
    for path in list(Path("study/runs").glob("*-0.json")):
        record = json.loads(path.read_text()) | {
            "busy_cores": change.get("busy_cores", 0),
            "oversubscribed": False,
        }
        for repeat in range(2):
            is_changed = "total" in change and (repeat or change["total"] < 1)
            record["seconds"]["total"] = (
                change["total"] if is_changed else 10 * record["ranks"]
            )  # slower on two
            path.with_name(path.name.replace("-0.", f"-{repeat}.")).write_text(json.dumps(record))
    warnings, page = cli("scale report study").stderr, Path("study/report.html").read_text()
    assert ("cannot be trusted" in page) == bool(doubt) and (doubt or "") in warnings
    assert "does not fit" in page and float(results()[1]["serial_fraction"]) == 1
