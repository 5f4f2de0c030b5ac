import os
import random
import sys
from itertools import groupby
from pathlib import Path

import pytest
from jobs import ROOT, finish, start
from threadpoolctl import threadpool_limits

os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "12")  # spinning threads would slow the other workers
os.environ["SCIPY_ARRAY_API"] = "1"  # or scikit-learn skips one of its estimator checks


@pytest.fixture(autouse=True, scope="session")
def _references_on_one_thread():
    """The workers already fill the cores. mpipca still chooses its own threads for each job."""
    threadpool_limits(1)


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")


@pytest.fixture(scope="session")
def shared():
    """Public files with published reference values."""
    if "MPIPCA_TEST_DATA" not in os.environ:
        pytest.skip("MPIPCA_TEST_DATA does not name the folder of outside reference files")
    return Path(os.environ["MPIPCA_TEST_DATA"])


@pytest.fixture(scope="session")
def fashion(tmp_path_factory):
    if not Path("/usr/share/datasets/fashion-mnist").is_dir():
        pytest.skip("Debian's dataset-fashion-mnist is not installed")
    path = tmp_path_factory.mktemp("fashion") / "fashion.h5"
    finish(start([sys.executable, ROOT / "scripts/fashion-to-hdf5", path]))
    return path


@pytest.fixture
def _small_jobs_in_single(monkeypatch):
    """Use float32 products as a large job would."""
    monkeypatch.setattr("mpipca.engine.precision._LARGE_VALUES", 0)


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail a test that would be skipped")


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(items):
    """Of a test with the mark `quick_cases`, give the campaign all cases but a seeded sample."""
    sampled = [item for item in items if item.get_closest_marker("quick_cases")]
    for _, group in groupby(sampled, key=lambda item: item.function):
        cases = list(group)
        (count,) = cases[0].get_closest_marker("quick_cases").args
        random.Random(0).shuffle(cases)
        for case in cases[count:]:
            case.add_marker(pytest.mark.campaign)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("no_skips"):
        report.outcome = "failed"
    return report
