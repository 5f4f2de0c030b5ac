"""Compiles the kernels, once for each instruction set, when a wheel is built. CC and CFLAGS are obeyed."""

import os
import runpy
import shlex
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

SETS = runpy.run_path(str(Path(__file__).parent / "mpipca/kernels/sets.py"))
FLAGS = "-std=gnu11 -O3 -fPIC -shared -fno-math-errno -ffp-contract=fast -Wall -Wextra".split()
PLATFORM = sysconfig.get_platform().replace("-", "_").replace(".", "_")
NAMES = list(SETS["FLAGS"]) if PLATFORM.endswith("x86_64") else ["portable"]


def compile_set(name: str) -> str:
    """What the compiler said if it failed, or nothing."""
    compiler, own_flags = shlex.split(os.environ.get("CC", "cc")), shlex.split(os.environ.get("CFLAGS", ""))
    files = [SETS["FOLDER"] / "kernels.c", "-o", SETS["library_paths"]()[name], "-lm"]
    try:
        done = subprocess.run(
            [*compiler, *FLAGS, *own_flags, *SETS["FLAGS"][name], *files], capture_output=True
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
        failures = compile_all(NAMES)
        for name, said in failures.items():
            self.app.display_warning(f"mpipca will run without its {name} kernels: {said}")
        if len(failures) < len(NAMES):
            build_data["artifacts"].append("mpipca/kernels/c/*.so")
            build_data.update(pure_python=False, tag=f"py3-none-{PLATFORM}")


if __name__ == "__main__":  # compiles all sets, or the named ones, in place
    sys.exit("\n".join(compile_all(sys.argv[1:] or NAMES).values()) or None)
