"""PLINK filesets of people from several populations, and the float64 variances of their scaled genotypes."""

import numpy as np
from scipy.linalg.blas import dsyrk
from scipy.sparse.linalg import eigsh

PEOPLE, VARIANTS, POPULATIONS = 10_000, 100_000, 12
GAPS = 0.01
RUN = 50  # variants that are drawn together
CODES = np.array([3, 2, 0, 1], np.uint8)  # of 0, 1 and 2 copies, and of a gap


def write_genotypes(path):
    """Unequal populations that drifted apart, after Balding and Nichols (1995). Variants are independent."""
    random = np.random.default_rng(0)
    homes = _homes(random)

    def run(_):
        return random.binomial(2, _drifted(random, random.uniform(0.05, 0.5, RUN))[:, homes])

    _write(path, homes, run, random)


def write_linkage(path, founders=8):
    """A run of variants is inherited whole from one of a few founders. A fifth of the people are admixed.

    Alleles are mostly rare. One stretch of 1,000 variants is an inversion, which never recombines.
    """
    random = np.random.default_rng(0)
    homes, others = _homes(random), _homes(random)
    admixture = random.random(PEOPLE) * (random.random(PEOPLE) < 0.2)
    is_inverted = random.random((2, PEOPLE)) < 0.3

    def run(first):
        haplotypes = random.random((RUN, founders)) < random.beta(0.7, 1.5, (RUN, 1))
        odds = _drifted(random, np.full(founders, 1 / founders))
        origins = np.where(random.random((2, PEOPLE)) < admixture, others, homes)
        edges = (odds.cumsum(axis=0) / odds.sum(axis=0))[:-1, origins]
        chosen = (random.random((2, PEOPLE)) > edges).sum(axis=0)
        if 25_000 <= first < 26_000:
            chosen = np.where(is_inverted, 0, 1 + chosen % 2)
        return (haplotypes[:, chosen] ^ (random.random((RUN, 2, PEOPLE)) < 0.01)).sum(axis=1)

    _write(path, homes, run, random)


def variances(path, k):
    n = len(path.with_suffix(".fam").read_text().splitlines())
    packed, gram = np.fromfile(path, np.uint8, offset=3).reshape(-1, -(-n // 4)), np.zeros((n, n), order="F")
    of_byte = np.array([2, np.nan, 1, 0])[np.arange(256)[:, None] >> np.arange(0, 8, 2) & 3]
    for part in np.array_split(packed, len(packed) // 2000):
        counts = of_byte[part].reshape(len(part), -1)[:, :n]
        p = np.nanmean(counts, axis=1, keepdims=True) / 2
        scaled = np.nan_to_num((counts - 2 * p) / np.sqrt(2 * p * (1 - p)))
        dsyrk(1, scaled.T, 1, gram, overwrite_c=True)
    gram += np.triu(gram, 1).T
    return np.sort(eigsh(gram, k, return_eigenvectors=False))[::-1] / (n - 1)


def _homes(random):
    sizes = 1 / np.sqrt(1 + np.arange(POPULATIONS))
    return random.choice(POPULATIONS, PEOPLE, p=sizes / sizes.sum())


def _drifted(random, ancestral):
    """Each population's frequencies, in a column. Its Fst lies between 0.1 and 0.002."""
    strengths = 1 / np.geomspace(0.1, 0.002, POPULATIONS) - 1
    return random.beta(np.outer(ancestral, strengths), np.outer(1 - ancestral, strengths))


def _write(path, homes, run, random):
    with path.open("wb") as bed:
        bed.write(bytes([0x6C, 0x1B, 1]))
        for first in range(0, VARIANTS, RUN):
            codes = CODES[np.where(random.random((RUN, PEOPLE)) < GAPS, 3, run(first))]
            bed.write(codes.reshape(-1, 4) @ np.array([1, 4, 16, 64], np.uint8))
    chromosomes = np.linspace(1, 23, VARIANTS, endpoint=False, dtype=int)
    with path.with_suffix(".bim").open("w") as bim, path.with_suffix(".fam").open("w") as fam:
        bim.writelines(
            f"{own} rs{number} 0 {1000 * number + 1} A G\n" for number, own in enumerate(chromosomes)
        )
        fam.writelines(f"group{home} person{number} 0 0 0 -9\n" for number, home in enumerate(homes))
