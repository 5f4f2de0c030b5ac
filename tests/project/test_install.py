"""The package works away from the checkout: from a wheel and from a git URL, with MPI and without."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from jobs import ROOT, finish, start
from matrices import assert_exact, decaying, read, write

pytestmark = [pytest.mark.install, pytest.mark.timeout(900)]

VALUES = decaying(200, 6)
NO_MPI = {"MPI4PY_LIBMPI": "/nowhere/libmpi.so"}  # hides any library that this machine has


def run(*command, status=0, env=None):
    return finish(start(command, env={"PYTHONPATH": ""} | (env or {})), status, timeout=600)


def installed(requirement):
    run(sys.executable, "-m", "venv", "env")
    run("env/bin/pip", "install", "--quiet", "--no-compile", requirement)
    return Path("env/bin").absolute()


def test_a_plain_wheel_runs_without_mpi_and_names_what_is_missing():
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", "dist", ROOT)
    programs = installed(next(Path("dist").glob("*.whl")))
    fit = [programs / "mpipca", "pca", write("x.h5", VALUES), "-k", 3, "-o", "m.h5"]
    run(*fit, env=NO_MPI)
    assert_exact(read("m.h5", "explained_variance"), VALUES)
    assert "no MPI library" in run(*fit, status=2, env=NO_MPI | {"PMI_SIZE": "2"}).stderr

    np.savetxt("x.csv", VALUES, delimiter=",")
    assert "[tables]" in run(programs / "mpipca", "info", "x.csv", status=2, env=NO_MPI).stderr
    assert "[plot]" in run(programs / "mpipca", "plot", "m.h5", "-o", "m.png", status=2, env=NO_MPI).stderr
    for name in ("py.typed", "kernels/c/portable-*.so", "scaling/report.html.jinja"):
        assert list(Path("env").glob(f"lib/*/site-packages/mpipca/{name}"))


@pytest.mark.skipif(not shutil.which("git") or not (ROOT / ".git").exists(), reason="this is no git clone")
def test_a_git_url_with_mpich_runs_under_its_own_mpirun():
    programs = installed(f"mpipca[mpich] @ git+file://localhost{ROOT}")
    fit = [programs / "mpipca", "pca", write("x.h5", VALUES), "-k", 3, "-o", "m.h5"]
    assert "2 ranks" in run(programs / "mpirun", "-n", 2, *fit).stdout
    assert_exact(read("m.h5", "explained_variance"), VALUES)


def test_an_sdist_builds_the_kernels_and_without_a_compiler_runs_on_numpy():
    run(sys.executable, "-m", "venv", "builder")
    run("builder/bin/pip", "install", "--quiet", "build")
    run("builder/bin/python", "-m", "build", "--sdist", "--outdir", "dist", ROOT)
    sdist = next(Path("dist").glob("*.tar.gz"))
    programs = installed(sdist)
    assert "numpy," not in run(programs / "mpipca", "info", env=NO_MPI).stdout
    again = [
        programs / "pip",
        "install",
        "--quiet",
        "--force-reinstall",
        "--no-deps",
        "--no-cache-dir",
        sdist,
    ]
    run(*again, env={"CC": "/nowhere/cc"})
    assert "numpy, since none are compiled" in run(programs / "mpipca", "info", env=NO_MPI).stdout
    run(programs / "mpipca", "pca", write("x.h5", VALUES), "-k", 3, "-o", "m.h5", env=NO_MPI)
    assert_exact(read("m.h5", "explained_variance"), VALUES)
