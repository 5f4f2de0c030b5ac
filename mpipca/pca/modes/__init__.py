"""The six modes of PCA, a module each. All but `auto` have a `solve` and a `cost`."""

from mpipca.pca.modes import krylov, power, randomized, regular, tsqr
from mpipca.pca.spectrum import PCASolver

SOLVERS: dict[str, PCASolver] = {
    "regular": regular,
    "randomized": randomized,
    "power": power,
    "krylov": krylov,
    "tsqr": tsqr,
}
