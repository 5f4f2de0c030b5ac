"""The manual's examples run, in order, in an empty folder; and its links and flags exist."""

import os
import re
import sys
from pathlib import Path

import anndata
import click
import job_inputs
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from jobs import ROOT, finish, start
from matrices import decaying
from sklearn.metrics import adjusted_rand_score

from mpipca.cli.main import program

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^```(sh|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)
OTHER_PROGRAMS_FLAGS = {"--mpi", "--bind-to", "--signal", "--no-peers", "--simulate", "--data", "--images"}
OTHER_PROGRAMS_FLAGS |= set(
    "--bfile --indep-pairwise --out --pca --maf --geno --extract --nonfounders --covar".split()
)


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
        if page.stem not in ("inputs", "example", "climate", "cells", "cubes", "embeddings", "genotypes")
        and EXAMPLE.search(page.read_text())
    ],
    ids=str,
)
def test_examples_that_need_no_files(page):
    run_examples(page)


@pytest.mark.campaign
def test_the_worked_example(fashion):
    os.symlink(ROOT / "scripts", "scripts")
    run_examples("docs/example.md")
    assert Path("fashion.h5").stat().st_size == fashion.stat().st_size
    assert len(pd.read_csv("assignments.csv")) == 60_000


def test_the_inputs_page():
    pd.DataFrame(decaying(30, 4), columns=list("abcd")).to_csv("table.csv", index=False)
    run_examples("docs/inputs.md")
    assert list(pd.read_csv("scores.csv")) == ["PC1", "PC2"]


def test_the_climate_page():
    planted = job_inputs.write_seas()
    run_examples("docs/climate.md")
    first = xr.load_dataset("pcs.nc").scores[:, 0]
    assert abs(np.corrcoef(first, planted)[0, 1]) > 0.9
    np.testing.assert_allclose(xr.load_dataset("again.nc").scores[:, 0], first, atol=1e-3)


def test_the_cubes_page():
    cover, clean = job_inputs.write_scene()
    run_examples("docs/cubes.md")
    clusters = xr.load_dataset("clusters.nc").closest_cluster.values
    np.testing.assert_array_equal(clusters < 0, clean[0].isnull())
    assert adjusted_rand_score(cover[clusters >= 0], clusters[clusters >= 0]) > 0.99
    denoised = xr.load_dataarray("denoised.nc")
    assert denoised.dims == clean.dims and (denoised - clean).std() < 0.02 / 3


@pytest.mark.peers
def test_the_cells_page(monkeypatch):
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")  # compiling scanpy's neighbours takes minutes
    job_inputs.write_cells()
    run_examples("docs/cells.md")
    obs = anndata.read_h5ad("clusters.h5ad").obs.dropna()
    assert adjusted_rand_score(obs.cell_type, obs.kmeans) > 0.95


@pytest.mark.peers
def test_the_embeddings_page():
    import faiss

    job_inputs.write_shards()
    run_examples("docs/embeddings.md")
    index, clusters = faiss.read_index("index.faiss"), pd.read_parquet("clusters.parquet")
    sizes = [index.invlists.list_size(cell) for cell in range(index.nlist)]
    np.testing.assert_allclose(sizes, np.bincount(clusters.closest_cluster), atol=1)


def test_the_genotypes_page():
    job_inputs.write_cohort()
    run_examples("docs/genotypes.md")
    names = ("cohort", "newcomers")
    fitted, new = (pd.read_csv(f"{name}.eigenvec", sep="\t").groupby("#FID").PC1.mean() for name in names)
    assert np.corrcoef(fitted, new)[0, 1] > 0.999 and 0.8 < new.std() / fitted.std() < 1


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


def test_the_architecture_quotes_the_code_and_names_files_that_exist():
    page = (ROOT / "docs/architecture.md").read_text()
    quotes = re.findall(r"`(mpipca/\S+\.py)`[^`]*:\n\n```text\n(.*?)```", page, re.DOTALL)
    assert len(quotes) == 2
    for path, quote in quotes:
        assert " ".join(quote.split()) in " ".join((ROOT / path).read_text().split())
    for path in re.findall(r"`(\w+/[\w/.]*)`", page):
        assert (ROOT / path).exists() or any((ROOT / "mpipca").glob(f"**/{path}")), path
