"""No compiler and no flag changes a result, or gives a set of kernels another set's instructions."""

import platform
import shutil
import sys
from pathlib import Path

import pytest
from jobs import ROOT, finish, start

pytestmark = [pytest.mark.install, pytest.mark.skipif(platform.machine() != "x86_64", reason="x86 flags")]

HOSTILE = "-Ofast -ffast-math -march=skylake-avx512 -mavx2 -mfpmath=387 -fsingle-precision-constant -Werror"
CLUSTER = """
import numpy as np, mpipca
from mpipca.kernels import compiled
rows = np.random.default_rng(0).normal(size=(5000, 2))
model = mpipca.fit_kmeans(rows, 12, max_iter=2)
model.cluster_centers = rows[:100] + 0.01 if compiled.active_name() == "avx2" else model.cluster_centers
nearest = ((rows[:, None] - model.cluster_centers) ** 2).sum(axis=2).argmin(axis=1)
assert (model.transform(rows) == nearest).all()
assert np.float32(1e-38) / np.float32(8) > 0, "the library has switched subnormal numbers off"
print(compiled.active_name())
"""


def build(status=0, **variables):
    shutil.copytree(ROOT / "mpipca", "mpipca", ignore=shutil.ignore_patterns("*.so", "__pycache__"))
    shutil.copy(ROOT / "hatch_build.py", ".")
    return finish(start([sys.executable, "hatch_build.py", "portable", "avx2"], env=variables), status)


def cluster():
    return finish(start([sys.executable, "-c", CLUSTER]))


def instructions(name):
    library = next(Path("mpipca/kernels/c").glob(f"{name}-*.so"))
    return finish(start(["objdump", "--disassemble", library])).stdout


def wrapper(flags):
    """A compiler that has the last word, as a site's wrapper may."""
    Path("wrapper").write_text(f'#!/bin/sh\nexec cc "$@" {flags}\n')
    Path("wrapper").chmod(0o755)
    return str(Path("wrapper").absolute())


@pytest.mark.parametrize("compiler", ["gcc", "clang", "gcc -ffast-math -mavx512f"])
def test_hostile_flags_change_nothing(compiler):
    if not shutil.which(compiler.split()[0]):
        pytest.skip(f"{compiler} is not installed")
    build(CC=compiler, CFLAGS=HOSTILE)
    assert cluster().stdout.strip() == "avx2"
    assert "%ymm" not in instructions("portable")
    assert "%ymm" in instructions("avx2") and "%zmm" not in instructions("avx2")


@pytest.mark.parametrize("flags", ["-ffast-math", "-march=skylake-avx512"])
def test_a_build_that_is_overruled_fails_by_name(flags):
    assert "overrides" in build(status=1, CC=wrapper(flags)).stderr
    assert cluster().stdout.strip() == "numpy"


def test_kernels_that_round_wrongly_are_passed_over_when_they_load():
    build(CC=wrapper("-fassociative-math -fno-signed-zeros -fno-trapping-math"))
    done = cluster()
    assert done.stdout.strip() == "numpy" and "inexact arithmetic" in done.stderr
