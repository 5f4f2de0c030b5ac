"""What the terminal shows: help in a useful order, and no noise."""

import re

import h5py
import numpy as np
import pytest
from click.testing import CliRunner
from jobs import cli, record

from mpipca import progress
from mpipca.cli.main import program

COMMANDS = [name for name in program.list_commands(None) if name != "scale"]


def shown(*words):
    result = CliRunner().invoke(program, words, terminal_width=78)
    assert result.exit_code == 0
    return result.output


@pytest.mark.parametrize("command", ["pca", "kmeans"])
def test_help_has_the_common_options_then_each_fields_then_sagemakers(command):
    text = shown(command, "--help")
    flags = ["-o,", "--threads", "--detrend", "--min-genes", "--min-maf", "--hyperparameters"]
    places = [text.index(flag) for flag in flags]
    assert places == sorted(places)
    assert len(text.splitlines()) < 75


@pytest.mark.parametrize("command", COMMANDS)
def test_help_names_every_flag_and_the_full_help_explains_it(command):
    options = program.get_command(None, command).params
    flags = {flag for option in options for flag in option.opts if flag.startswith("--")}
    brief = shown(command, "--help")
    full = shown(command, "--help-all") if "--help-all" in brief else brief
    assert flags <= set(re.findall(r"--[\w-]+", brief))
    explained = " ".join(line[2:].split("  ")[0] for line in full.splitlines() if line.startswith("  -"))
    assert flags <= set(re.findall(r"--[\w-]+", explained))
    assert "<=x" not in full and "x>=" not in full


@pytest.mark.parametrize("words", [["--help"], ["scale", "--help"]])
def test_no_command_is_described_by_half_a_sentence(words):
    assert "..." not in shown(*words).partition("Commands:")[2]


def test_one_of_a_thing_is_singular():
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("X", data=np.arange(9.0)[:, None] ** 2, chunks=(1, 1), compression="gzip")
    text = cli("info x.h5").stdout + cli("pca x.h5 -k 1 -o m.h5").stdout
    assert "1 feature," in text and not re.search(r"\b1 (rows|features)", text)


def test_a_plan_promises_no_speed_up_that_nobody_measured():
    plan = record("pca --dry-run --shape 1000000x10000 -k 5 --memory 8G")
    assert plan["mode"] == "krylov" and "times" not in plan["reason"]


def test_a_log_hears_nothing_of_a_short_job_or_a_finished_pass(monkeypatch, capsys):
    now = 0
    monkeypatch.setattr(progress, "perf_counter", lambda: now)
    monkeypatch.setattr(progress, "_someone_watches", lambda: False)
    report = progress.Progress("auto")
    report.start("pass 1", 100, 0, 8)
    now = 5
    report.update(50)
    now = 20
    report.update(100)
    assert not capsys.readouterr().err
    report.start("pass 2", 100, 0, 8)
    now = 30
    report.update(50)
    assert capsys.readouterr().err.startswith("pass 2: 50% of 100 rows")
