"""Opening a saved model of either kind."""

from mpipca.models.kmeans import KMeansModel
from mpipca.models.pca import PCAModel
from mpipca.options import PathLike
from mpipca.storage import documents, hdf5


def load_model(path: PathLike) -> PCAModel | KMeansModel:
    """Read a model file. This needs no MPI."""
    document = documents.load(path, "pca", "kmeans")
    with hdf5.read_errors(path):  # an entry may be missing
        return PCAModel._restore(document) if document.kind == "pca" else KMeansModel._restore(document)
