"""PLINK filesets written by hand, and what PCA should make of their genotypes."""

from pathlib import Path

import numpy as np


def drawn(n=203, d=611, seed=0, gaps=0.03):
    """Four populations. Variant 3 has no copy, 4 only copies, and 5 only heterozygotes."""
    random = np.random.default_rng(seed)
    spread = np.array([0.2, 0.12, 0.07, 0.03])[:, None] * random.normal(size=(4, d))
    frequencies = np.clip(random.uniform(0.02, 0.9, d) + spread, 0.005, 0.995)
    genotypes = random.binomial(2, frequencies[np.arange(n) % 4]).astype(float)
    genotypes[:, 3:6] = 0, 2, 1
    genotypes[random.random((n, d)) < gaps * random.exponential(size=d)] = np.nan
    return genotypes


def packed(genotypes):
    """A row of bytes for each variant."""
    codes = np.select([genotypes.T == 2, genotypes.T == 1, genotypes.T == 0], [0, 2, 3], 1)
    codes = np.pad(codes, [(0, 0), (0, -len(genotypes) % 4)])
    return (codes.reshape(len(codes), -1, 4) @ [1, 4, 16, 64]).astype(np.uint8)


def bim_of(d):
    """Chromosome, ID, centimorgans, position and alleles."""
    return np.array([[1 + j * 22 // d, f"rs{j}", 0, 1000 * (j + 1), "A", "G"] for j in range(d)], object)


def fam_of(n):
    return np.array([[f"pop{i % 4}", f"id{i}", 0, 0, 1 + i % 2, -9] for i in range(n)], object)


def write(stem, genotypes, bim=None, fam=None):
    Path(f"{stem}.bed").write_bytes(b"\x6c\x1b\x01" + packed(genotypes).tobytes())
    n, d = genotypes.shape
    for suffix, table in (
        ("bim", bim_of(d) if bim is None else bim),
        ("fam", fam_of(n) if fam is None else fam),
    ):
        Path(f"{stem}.{suffix}").write_text("".join("\t".join(map(str, line)) + "\n" for line in table))
    return f"{stem}.bed"


def frequencies_of(genotypes):
    return np.nansum(genotypes, axis=0) / np.maximum(1, 2 * np.isfinite(genotypes).sum(axis=0))


def scaled(genotypes, p=None):
    p = frequencies_of(genotypes) if p is None else p
    with np.errstate(all="ignore"):
        return np.nan_to_num((genotypes - 2 * p) / np.sqrt(2 * p * (1 - p)), posinf=0, neginf=0)


def assert_pca_of(model, rows, tolerance=1e-9):
    """The rows are centred already."""
    _, sizes, axes = np.linalg.svd(rows, full_matrices=False)
    k = len(model.explained_variance)
    np.testing.assert_allclose(model.explained_variance, sizes[:k] ** 2 / (len(rows) - 1), rtol=tolerance)
    np.testing.assert_allclose(model.total_variance, (rows**2).sum() / (len(rows) - 1), rtol=tolerance)
    cosines = np.abs(np.vecdot(np.nan_to_num(model.components), axes[:k]))
    np.testing.assert_allclose(cosines, 1, atol=10 * tolerance)
