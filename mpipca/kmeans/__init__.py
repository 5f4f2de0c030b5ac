"""The k-means solvers, one module each."""
