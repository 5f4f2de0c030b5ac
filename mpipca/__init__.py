"""PCA and k-means under MPI, for matrices too big for scikit-learn.

Importing the package loads neither NumPy nor MPI: each public name is fetched on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mpipca.errors import InputError, MpipcaWarning
from mpipca.version import __version__

if TYPE_CHECKING:
    from mpipca.api.public import KMeansModel, PCAModel, fit_kmeans, fit_pca, inverse, load_model, transform

__all__ = [
    "InputError",
    "KMeansModel",
    "MpipcaWarning",
    "PCAModel",
    "__version__",
    "fit_kmeans",
    "fit_pca",
    "inverse",
    "load_model",
    "transform",
]


def __getattr__(name: str) -> Any:
    if name in __all__:
        return getattr(import_module("mpipca.api.public"), name)
    raise AttributeError(f"module 'mpipca' has no attribute {name!r}")
