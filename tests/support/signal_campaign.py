"""Send SIGINT, SIGTERM and SIGKILL to real jobs at seeded random moments, and check every file afterwards.

python tests/support/signal_campaign.py SIGNALS [SEED]
"""

import os
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
from jobs import cli, finish, program, start
from matrices import assert_exact, decaying, prepared, read, write

from mpipca import fit_pca

VALUES = decaying(3000, 700)
JOBS = {
    "summary.h5": "summarize x.h5",
    "model.h5": "pca x.h5 -k 50 --mode regular",
    "resumed.h5": "pca x.h5 -k 50 --checkpoint c.h5 --checkpoint-every 0 --mini-batch-size 500",
    "scores.h5": "transform model.h5 x.h5",
    "scores.csv": "transform model.h5 x.h5",
}


def check(output):
    if output.startswith("scores"):
        scores = (
            read(output, "scores") if output.endswith("h5") else np.loadtxt(output, delimiter=",", skiprows=1)
        )
        np.testing.assert_allclose(scores, prepared(VALUES) @ read("model.h5", "components").T, atol=1e-9)
    else:
        found = (
            fit_pca(output, 50).explained_variance
            if output == "summary.h5"
            else read(output, "explained_variance")
        )
        assert_exact(found, VALUES)


def is_saving():
    with suppress(OSError):
        return any(Path().glob(".*/draft"))
    return False


def interrupt(output, number, ranks, random):
    """Two signals in three wait for a save to begin. Returns whether this one met a save."""
    job = start([*program(), *JOBS[output].split(), "-o", output], ranks)
    if random.random() < 2 / 3:
        while job.poll() is None and not is_saving():
            time.sleep(0.0002)
        time.sleep(random.exponential(0.002))
    else:
        time.sleep(random.uniform(0, 0.8))
    met_a_save, family = is_saving(), []
    with suppress(psutil.NoSuchProcess):
        family = [psutil.Process(job.pid), *psutil.Process(job.pid).children(recursive=True)]
        for process in [process for process in family if "python" in process.name()]:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)
    finish(job, None, timeout=60)
    return met_a_save


def main(signals, seed=0):
    random, tally = np.random.default_rng(seed), Counter()
    write("x.h5", VALUES)
    for output, words in JOBS.items():
        cli(words, "-o", output)
    for _ in range(signals):
        output = random.choice(list(JOBS))
        number = random.choice([signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
        ranks = [None, 2][random.integers(2)]
        tally["during a save"] += interrupt(str(output), int(number), ranks, random)
        tally[signal.Signals(number).name] += 1
        check(str(output))
        left = [*Path().glob(".*"), *Path().glob(".*/*")]
        assert number == signal.SIGKILL or not left, f"signal {number}, {output}, {ranks} ranks: {left}"
        fit_pca(VALUES[:9, :3], 1).save("next.h5")
        assert not list(Path().glob(".*")), "the next run left them too"
    cli(JOBS["resumed.h5"], "-o resumed.h5")
    check("resumed.h5")
    print(f"{signals} signals, no wrong file: {dict(tally)}")


if __name__ == "__main__":
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main(*map(int, sys.argv[1:]))
