"""The steps. Each class in this folder is found by itself, and checked against the declared options."""

import pkgutil
from importlib import import_module

from mpipca.options import KMeansOptions, PCAOptions, ReadOptions
from mpipca.preparation.step import Step

for _module in pkgutil.iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")


def checked(kinds: list[type[Step]]) -> list[type[Step]]:
    """The kinds of step in their order. Raises if a declaration is missing or comes twice."""
    options = ReadOptions.declared() | PCAOptions.declared() | KMeansOptions.declared()
    entries = [entry for kind in kinds for entry in kind.entries().values()]
    claimed = {entry.option for entry in entries if entry.option}
    if strays := claimed ^ {name for name, option in options.items() if option.is_step}:
        raise TypeError(f"These need both a step's setting() and an option with is_step: {sorted(strays)}.")
    stored = [entry.stored_as for entry in entries if entry.stored_as]
    for keys in ([kind.name for kind in kinds], [kind.place for kind in kinds], stored):
        if len(set(keys)) < len(keys):
            raise TypeError(f"Two steps share one of these: {keys}.")
    return sorted(kinds, key=lambda kind: kind.place)


KINDS = checked(Step.__subclasses__())
