"""Compiles the kernels, once for each instruction set, when a wheel is built. CC and CFLAGS are obeyed."""

import os
import runpy
import shlex
import subprocess
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

SETS = runpy.run_path(str(Path(__file__).parent / "mpipca/kernels/sets.py"))
FLAGS = "-std=gnu11 -O3 -fPIC -shared -fno-math-errno -ffp-contract=fast -Wall -Wextra".split()


def compile_set(name: str) -> str:
    """What the compiler said if it failed, or nothing."""
    compiler, own_flags = shlex.split(os.environ.get("CC", "cc")), shlex.split(os.environ.get("CFLAGS", ""))
    files = [SETS["FOLDER"] / "kernels.c", "-o", SETS["library_paths"]()[name], "-lm"]
    try:
        done = subprocess.run(
            [*compiler, *own_flags, *FLAGS, *SETS["FLAGS"][name], *files], capture_output=True
        )
    except OSError as error:
        return str(error)
    return f"exit {done.returncode}: {done.stderr.decode(errors='replace')}" if done.returncode else ""


def compile_all(names: list[str]) -> dict[str, str]:
    """The failures, by set."""
    for old in SETS["FOLDER"].glob("*.so"):
        old.unlink()
    with ThreadPoolExecutor() as pool:
        return {name: said for name, said in zip(names, pool.map(compile_set, names), strict=True) if said}


class KernelsHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        names = list(SETS["FLAGS"]) if platform.endswith("x86_64") else ["portable"]
        failures = compile_all(names)
        for name, said in failures.items():
            self.app.display_warning(f"mpipca will run without its {name} kernels: {said}")
        if len(failures) < len(names):
            build_data["artifacts"].append("mpipca/kernels/c/*.so")
            build_data.update(pure_python=False, tag=f"py3-none-{platform}")
