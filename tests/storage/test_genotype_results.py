"""Projecting other people, and the files and figures that geneticists take further."""

import json
import shutil
from pathlib import Path

import filesets
import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from filesets import bim_of, fam_of, frequencies_of, scaled, write
from jobs import cli, finish, refusal, start

from mpipca import fit_pca, load_model

SPLITS = pytest.mark.parametrize("split", ["rows", "columns"])
ALL = filesets.drawn(262)
G, OTHERS = ALL[:203], ALL[203:]
N, D = G.shape


def fitted(bim=None, **options):
    model = fit_pca(write("g", G, bim), 3, **options)
    model.save("m.h5")
    return model


def assert_projected(model, genotypes, lacking=()):
    rows = scaled(genotypes, frequencies_of(G))
    rows[:, list(lacking)] = 0
    with h5py.File("s.h5") as file:
        np.testing.assert_allclose(file["scores"], rows @ model.components.T, atol=1e-9)


def plink2(words):
    if not shutil.which("plink2"):
        pytest.skip("plink2 is not installed")
    return finish(start(["plink2", "--threads", 1, "--memory", 1024, *words.split()]))


@pytest.mark.mpi
@pytest.mark.peers
@pytest.mark.parametrize("n", [1, 2, 3, 4, 33, 203])
def test_values_and_labels_are_bed_readers(n):
    bed_reader = pytest.importorskip("bed_reader")
    bed_reader.to_bed("g.bed", G[:n])
    cli("convert g.bed -o x.h5 --keep sex,iid", ranks=2)
    with h5py.File("x.h5") as file, bed_reader.open_bed("g.bed") as theirs:
        np.testing.assert_array_equal(file["X"], theirs.read())
        assert list(file["feature_names"].asstr()) == list(theirs.sid)
        assert list(file["iid"].asstr()) == list(theirs.iid) and list(file["sex"]) == list(theirs.sex)


@pytest.mark.mpi
@pytest.mark.peers
@SPLITS
@pytest.mark.parametrize(
    ("ours", "theirs"), [("", ""), ("--min-maf 0.1 --max-missing 0.05", "--maf 0.1 --geno 0.05")]
)
def test_eigenvec_and_eigenval_are_plink2s(split, ours, theirs):
    write("g", G)
    plink2(f"--bfile g {theirs} --pca 3 meanimpute --out theirs")
    cli(f"pca g.bed -k 3 -o m.h5 --split {split} {ours}", ranks=2)
    cli(f"transform m.h5 g.bed -o ours.eigenvec --split {split}", ranks=3)
    np.testing.assert_allclose(np.loadtxt("ours.eigenval"), np.loadtxt("theirs.eigenval"), rtol=1e-5)
    mine, reference = (
        pd.read_csv(f"{name}.eigenvec", sep="\t", index_col=[0, 1]) for name in ("ours", "theirs")
    )
    pd.testing.assert_frame_equal(mine * np.sign((mine * reference).sum()), reference, atol=1e-6, rtol=0)


@pytest.mark.peers
def test_plink2_takes_the_eigenvec_as_covariates():
    fam = fam_of(N)
    fam[:, 5] = np.random.default_rng(0).normal(size=N)
    write("g", G, fam=fam)
    cli("pca g.bed -k 3 -o m.h5"), cli("transform m.h5 g.bed -o ours.eigenvec")
    assert "3 covariates loaded" in plink2("--bfile g --covar ours.eigenvec --glm --out fit").stdout


@pytest.mark.parametrize("options", [{"whiten": True}, {"rotate": "varimax"}])
def test_an_eigenvec_has_columns_of_length_one(options):
    fitted(**options)
    cli("transform m.h5 g.bed -k 2 -o ours.eigenvec")
    np.testing.assert_allclose(
        np.linalg.norm(np.loadtxt("ours.eigenvec", usecols=(2, 3)), axis=0), 1, rtol=1e-6
    )
    assert np.loadtxt("ours.eigenval").shape == (2,)


@pytest.mark.mpi
@SPLITS
@pytest.mark.parametrize("as_dosages", [False, True])
def test_other_people_are_matched_by_variant_and_allele(split, as_dosages):
    model, random = fitted(), np.random.default_rng(0)
    bim, is_swapped = bim_of(D + 9), random.random(D + 9) < 0.4
    genotypes, order = np.hstack([OTHERS, OTHERS[:, :9]]), random.permutation(D + 9)
    bim[is_swapped, 4:], genotypes[:, is_swapped] = ["g", "a"], 2 - genotypes[:, is_swapped]
    inputs = [write(f"new{i}", genotypes[:, own], bim[own]) for i, own in enumerate(np.array_split(order, 3))]
    if as_dosages:
        cli("convert", *inputs, "-o x.h5")
    said = cli(
        "transform m.h5", *(["x.h5"] if as_dosages else inputs), "-o s.h5 --split", split, ranks=2
    ).stderr
    assert_projected(model, OTHERS)
    assert f"other allele of {is_swapped[:D].sum()} variants" in said and "warning" not in said


@pytest.mark.mpi
@SPLITS
def test_variants_that_an_input_lacks_are_counted(split):
    model, bim = fitted(), bim_of(D)
    bim[10:13, 1], bim[20:22, 5] = ["x", "y", "z"], "C"
    job = "transform m.h5", write("new", OTHERS, bim), "-o s.h5 --split", split
    counts = "lacks 5 of the model's 611 variants: 3 absent (rs10, rs11, rs12); 2 with other alleles"
    assert counts in (said := refusal(*job, ranks=2)) and "--missing mean" in said
    assert counts in cli(*job, "--missing mean", ranks=2).stderr
    assert_projected(model, OTHERS, [10, 11, 12, 20, 21])


def test_an_allele_that_nobody_has_matches_any():
    model, bim, genotypes = fitted(), bim_of(D), OTHERS.copy()
    genotypes[:, 30], genotypes[:, 31] = 0, 2
    stored = genotypes.copy()
    bim[30, 4:], bim[31, 4:], stored[:, 31] = ["0", "G"], [".", "A"], 0
    cli("transform m.h5", write("new", stored, bim), "-o s.h5")
    assert_projected(model, genotypes)


def test_palindromic_variants_are_never_a_silent_guess():
    bim = bim_of(D)
    bim[40:44, 4:] = ["A", "T"]
    model, swapped, genotypes = fitted(bim), bim.copy(), OTHERS.copy()
    assert "warning" not in cli("transform m.h5", write("same", OTHERS, bim), "-o s.h5").stderr
    swapped[40, 4:], genotypes[:, 40] = ["T", "A"], 2 - genotypes[:, 40]
    assert (
        "4 palindromic variants" in cli("transform m.h5", write("new", genotypes, swapped), "-o s.h5").stderr
    )
    assert_projected(model, OTHERS)
    swapped[50, 4:] = ["T", "C"]
    said = refusal("transform m.h5", write("flipped", genotypes, swapped), "-o s.h5")
    assert "1 on the other strand (rs50); 4 palindromic" in said and "--flip" in said


def test_repeated_ids_are_settled_by_place_or_by_alleles_or_refused():
    bim = bim_of(D)
    bim[60:62, 1], bim[61, 4] = "twice", "C"
    model = fitted(bim)
    cli("transform m.h5", write("new", OTHERS[:, ::-1], bim[::-1]), "-o s.h5")
    assert_projected(model, OTHERS)
    bim[70:72, 1], bim[80, 1] = "alike", "."
    model = fitted(bim)
    cli("transform m.h5", write("new", OTHERS, bim), "-o s.h5")
    assert_projected(model, OTHERS)
    said = refusal("transform m.h5", write("new", OTHERS[:, ::-1], bim[::-1]), "-o s.h5 --missing mean")
    assert "3 variants of the model cannot be told apart" in said and "--set-all-var-ids" in said


def test_a_model_without_alleles_says_so():
    fit_pca(pd.DataFrame(G, columns=bim_of(D)[:, 1]), 2, scale_alleles=True).save("m.h5")
    assert "names no alleles" in cli("transform m.h5", write("new", OTHERS), "-o s.h5").stderr


def test_converted_files_that_count_other_alleles_are_not_stacked():
    bim = bim_of(D)
    bim[8, 4:] = ["G", "A"]
    cli("convert", write("a", G), "-o a.h5"), cli("convert", write("b", OTHERS, bim), "-o b.h5")
    assert "counts other alleles of rs8" in refusal("pca a.h5 b.h5 -k 2 -o m.h5 --scale-alleles")


@pytest.mark.mpi
@SPLITS
def test_evaluate_and_inverse_use_the_fits_frequencies(split):
    model = fitted()
    rows, p = scaled(OTHERS, frequencies_of(G)), frequencies_of(G)
    near = rows @ model.components.T @ model.components
    said = cli("evaluate m.h5", write("new", OTHERS), "--json - --split", split, ranks=2).stdout
    assert json.loads(said)["reconstruction_error"] == pytest.approx(((rows - near) ** 2).sum() / 59)
    cli("transform m.h5 new.bed -o s.h5"), cli("inverse m.h5 s.h5 -o back.h5 --split", split)
    with h5py.File("back.h5") as file:
        np.testing.assert_allclose(file["X"], 2 * p + near * np.sqrt(2 * p * (1 - p)), atol=1e-9)


def test_a_table_of_scores_has_families_only_if_names_repeat():
    fitted()
    fam = fam_of(N)
    fam[:, 1] = np.arange(N) // 4
    cli("transform m.h5 g.bed -o s.csv"), cli("transform m.h5", write("new", G, fam=fam), "-o t.csv")
    assert list(pd.read_csv("s.csv"))[:2] == ["row_names", "PC1"] and list(pd.read_csv("t.csv").fid) == list(
        fam[:, 0]
    )


def test_export_gives_each_variants_id_place_and_allele():
    bim = bim_of(D)
    bim[7, 1], bim[8, 4] = "=1+1", "ACGT"
    model = fitted(bim, select="chrom=1:21")
    cli("export m.h5 -o loadings.csv"), cli("export m.h5 -o loadings.nc")
    table, left = pd.read_csv("loadings.csv"), bim[bim[:, 0] < 22]
    assert (
        table[["chrom", "position", "allele", "other_allele"]].values.tolist()
        == left[:, [0, 3, 4, 5]].tolist()
    )
    assert list(table.id[6:9]) == ["rs6", "'=1+1", "rs8"]
    np.testing.assert_allclose(table[["PC1", "PC2", "PC3"]].T, model.components, atol=1e-15)
    with xr.open_dataset("loadings.nc") as stored:
        assert stored.allele[8] == "ACGT" and stored.position[8] == 9000


def test_figures_show_the_chromosomes_and_the_families():
    fitted()
    cli("plot m.h5 -o m.svg")
    assert all(f"<!-- {word} -->" in Path("m.svg").read_text() for word in ("chromosome", "22"))
    for name in ("s.h5", "s.eigenvec"):
        cli("transform m.h5 g.bed -o", name), cli("plot", name, "-o s.svg")
        assert all(f"<!-- {word} -->" in Path("s.svg").read_text() for word in ("fid", "pop0", "pop3"))


@pytest.mark.mpi
@pytest.mark.parametrize(
    ("job", "words"),
    [
        ("transform m.h5 x.npy -o s.eigenvec", "no names for the IID"),
        ("transform m.h5 g.bed -o s.eigenvec --keep sex", "Leave out --keep"),
        ("transform m.h5 g.bed -o s.eigenvec --json s.eigenval", "also another output"),
        ("transform m.h5 g.bed -o s.eigenvec --missing drop-rows", "fills all gaps"),
        ("transform k.h5 g.bed -o s.eigenvec", "k-means"),
    ],
)
@pytest.mark.quick_cases(2)
def test_an_eigenvec_that_cannot_be_written_leaves_nothing(job, words):
    fitted(), np.save("x.npy", G), cli("kmeans g.bed -k 2 -o k.h5")
    assert words in refusal(job, ranks=2) and not list(Path().glob("s.*"))


def test_a_model_with_damaged_variants_is_refused():
    fitted()
    with h5py.File("m.h5", "a") as file:
        file["variants/alleles"][0, 0] = 99
    with pytest.raises(ValueError, match="damaged"):
        load_model("m.h5")
