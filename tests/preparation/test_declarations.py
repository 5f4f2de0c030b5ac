"""A step is one class and one option, and what is not declared or not claimed fails loudly."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
import pytest
from fields import cells
from jobs import ROOT, STOP_AFTER, cli, record, refusal
from matrices import assert_exact, decaying, read, write

from mpipca import InputError, fit_pca, load_model
from mpipca.engine.checkpoints.journal import Journal
from mpipca.errors import Stopped
from mpipca.options import ReadOptions
from mpipca.preparation import steps
from mpipca.preparation.step import Step, entry, setting
from mpipca.preparation.steps.clipping import Clip

NEW_OPTION = '    unit_size: bool = _step(SWITCH, "Divide by the mean absolute value.", False)\n'
NEW_STEP = """
from dataclasses import dataclass, replace

import numpy as np

from mpipca.preparation.step import Step, by_feature, setting


@dataclass(frozen=True, eq=False)
class UnitSize(Step, name="sizes", place=75, needs_whole_rows=False):
    is_asked: bool = setting("unit_size", False)
    sizes: np.ndarray | None = by_feature("mean_sizes")

    def learned(self, table):
        def add(sums, block):
            sums["sizes"] += np.abs(block.uncentred()).sum(axis=0)
            sums["rows"] += len(block)

        sums = table.summed(self, {"sizes": np.zeros(table.width(self)), "rows": np.zeros(1)}, add)
        return replace(self, sizes=sums["sizes"] / sums["rows"])

    def apply(self, rows):
        return rows.with_stored(rows.stored / rows.by_column(self.sizes))

    def invert(self, values, numbers):
        return values * self.sizes
"""


def copy_package(option="", step=""):
    """Jobs that start in this folder run the copy."""
    shutil.copytree(ROOT / "mpipca", "mpipca")
    options = Path("mpipca/options.py")
    options.write_text(options.read_text().replace("    log1p: bool", f"{option}    log1p: bool", 1))
    Path("mpipca/preparation/steps/unit_size.py").write_text(step)


@pytest.mark.mpi
@pytest.mark.parametrize("split", ["rows", "columns"])
@pytest.mark.quick_cases(1)
def test_a_new_step_that_learns_works_everywhere(split):
    copy_package(NEW_OPTION, NEW_STEP)
    values = decaying(60, 9, offset=1e4) * np.arange(1, 10)
    values[:, 4] = np.nan
    rows = np.delete(values / np.abs(values).mean(axis=0), 4, axis=1)
    job = f"pca {write('x.h5', values)} -k 8 --split {split} --mini-batch-size 4 -o m.h5 --checkpoint c.h5"
    cli(job, "--unit-size --checkpoint-every 0", patch=STOP_AFTER.format(1), status=75, ranks=2)
    assert "unit_size = True" in refusal(job)
    resumed = record(job, "--unit-size", ranks=2)
    assert resumed["resumed_rows"] > 0
    assert_exact(resumed["explained_variance"], rows)
    cli("transform m.h5 x.h5 -o s.h5 --split", split)
    assert_exact(read("s.h5", "scores").var(axis=0, ddof=1), rows)
    cli("inverse m.h5 s.h5 -o back.h5 --split", split)
    np.testing.assert_allclose(read("back.h5", "X"), values, rtol=1e-12)
    assert "cannot use --unit-size" in refusal("summarize x.h5 --unit-size -o part.h5")
    with pytest.raises(InputError, match="holds mean_sizes, unit_size, which this mpipca does not know"):
        load_model("m.h5")


@pytest.mark.parametrize("half", [{"option": NEW_OPTION}, {"step": NEW_STEP}], ids=["option", "step"])
def test_half_of_a_new_step_fails_every_job(half):
    copy_package(**half)
    assert "unit_size" in cli("pca", write("x.h5", decaying(9, 3)), "-k 1 -o m.h5", status=1).stderr


def test_forgotten_and_doubled_declarations():
    @dataclass(frozen=True)
    class Forgetful(ReadOptions):
        trim: float | None = None

    with pytest.raises(TypeError, match="trim must be declared"):
        Forgetful()
    with pytest.raises(TypeError, match="needs_whole_rows"):
        type("Placeless", (Step,), {}, name="new", place=1)
    for value, message in [(None, "must be declared"), (entry("scale"), "share"), (setting("trim"), "trim")]:
        members = {"__annotations__": {"new": float}, "new": value}
        kind = dataclass(frozen=True)(
            type("New", (Clip,), members, name="new", place=1, needs_whole_rows=True)
        )
        with pytest.raises(TypeError, match=message):
            steps.checked([kind, *(one for one in steps.KINDS if one is not Clip)])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda file: file.move("clip_limits", "clip_bounds"), "holds clip_bounds"),
        (lambda file: file.pop("clip_limits"), "lacks 'clip_limits'"),
        (lambda file: file.attrs.create("logarithm", True), "holds logarithm"),
        (lambda file: file.attrs.pop("center_by"), "holds group_means, group_names"),
    ],
)
def test_a_model_whose_entries_do_not_add_up_is_refused(damage, message):
    fit_pca(cells(), 2, center_by="obs/batch", standardize=True, clip=2, output="m.h5")
    with h5py.File("m.h5", "r+") as file:
        damage(file)
    with pytest.raises(InputError, match=message):
        load_model("m.h5")


def test_a_summary_with_an_unknown_entry_is_refused():
    cli("summarize", write("x.h5", decaying(9, 3)), "-o part.h5")
    write("part.h5", np.ones(3), "mean_sizes")
    assert "holds mean_sizes" in refusal("pca part.h5 -k 1 -o m.h5")


@pytest.mark.parametrize(
    ("name", "one", "other"),
    [
        ("select", "var/length=0:59", "var/length=0:99"),  # both take every column
        ("min_genes", 3, 4),
        ("min_cells", 3, None),
        ("variable_genes", 20, 21),
        ("center_by", "obs/batch", "obs/kind"),
        ("detrend", False, True),
        ("clip", 3, 2),
        ("normalize_total", 10, None),
        ("missing", None, "mean"),
        ("columns", "0:30", "1:31"),
        ("feature_weights", np.ones(60), np.arange(60)),
        ("row_weights", None, "weight"),
        ("seed", 0, 1),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_checkpoint_belongs_to_its_options(monkeypatch, name, one, other):
    cells().write_h5ad("c.h5ad")
    job, save = (
        {"log1p": True, "standardize": True, "checkpoint": "c.h5", "checkpoint_every": 0},
        Journal.save,
    )
    monkeypatch.setattr(Journal, "save", lambda journal, _, *rest: save(journal, True, *rest))
    with pytest.raises(Stopped):
        fit_pca("c.h5ad", 2, **job, **{name: one})
    with pytest.raises(InputError, match=f"was made with {name} = "):
        fit_pca("c.h5ad", 2, **job, **{name: other})
    monkeypatch.setattr(Journal, "save", save)
    assert fit_pca("c.h5ad", 2, **job, **{name: one}, whiten=True, threads=2).converged
