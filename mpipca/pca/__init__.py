"""The PCA solvers, one module each."""
