"""The manual's examples run, in order, in an empty folder; and its links and flags exist."""

import os
import re
import sys
from pathlib import Path

import anndata
import click
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from jobs import ROOT, finish, start
from matrices import decaying, prepared, svd
from scipy import sparse

from mpipca.cli.main import program

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^```(sh|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)
OTHER_PROGRAMS_FLAGS = {"--mpi", "--bind-to", "--signal", "--no-peers", "--data", "--images"}


def run_examples(page):
    examples = EXAMPLE.findall((ROOT / page).read_text())
    assert examples
    for language, code in examples:
        command = (
            ["bash", "-euo", "pipefail", "-c", code] if language == "sh" else [sys.executable, "-c", code]
        )
        finish(start(command, ranks=2 if code.startswith("# Run with: mpirun") else None))


@pytest.mark.parametrize(
    "page",
    [
        page.relative_to(ROOT)
        for page in PAGES
        if page.stem not in ("inputs", "example") and EXAMPLE.search(page.read_text())
    ],
    ids=str,
)
def test_examples_that_need_no_files(page):
    run_examples(page)


def test_the_worked_example(fashion):
    os.symlink(ROOT / "scripts", "scripts")
    run_examples("docs/example.md")
    assert Path("fashion.h5").stat().st_size == fashion.stat().st_size
    assert len(pd.read_csv("assignments.csv")) == 60_000


def test_the_inputs_page_and_its_anndata_recipe():
    random = np.random.default_rng(0)
    pd.DataFrame(decaying(30, 4), columns=list("abcd")).to_csv("table.csv", index=False)
    for year in (2003, 2004):
        axes = {"time": pd.date_range(str(year), periods=12), "lat": [0.0, 30, 60], "lon": [0.0, 10, 20, 30]}
        xr.DataArray(random.normal(size=(12, 3, 4)), axes, name="sst").to_netcdf(f"sst_{year}.nc")
    counts, variable = random.poisson(0.5, (80, 40)).astype(np.float32), np.arange(40) % 3 > 0
    genes = pd.DataFrame({"highly_variable": variable}, [f"gene{number}" for number in range(40)])
    anndata.AnnData(sparse.csr_matrix(counts), var=genes).write_h5ad("cells.h5ad")

    run_examples("docs/inputs.md")

    cells = anndata.read_h5ad("analysed.h5ad")
    logs = np.log1p(counts / counts.sum(axis=1, keepdims=True, dtype=float) * 1e4)
    np.testing.assert_allclose(cells.uns["pca"]["variance"], svd(logs[:, variable])[0][:10])
    np.testing.assert_allclose(cells.obsm["X_pca"], prepared(logs) @ cells.varm["PCs"], atol=1e-9)
    assert list(cells.obs["kmeans"].cat.categories) == [0, 1, 2, 3]


def flags_of(command):
    own = {name for option in command.params for name in (*option.opts, *option.secondary_opts)}
    if not isinstance(command, click.Group):
        return own
    return own.union(*(flags_of(command.get_command(None, name)) for name in command.list_commands(None)))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_flags_exist(page):
    text = page.read_text()
    for target in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / target).exists(), target
    mentioned = set(re.findall(r"(?<![\w-])--[a-z][a-z0-9-]*[a-z0-9](?![\w*-])", text))
    assert mentioned - flags_of(program) - OTHER_PROGRAMS_FLAGS - {"--help"} == set()
