"""k-means clustering of a dataset. `fit` is the entry, and runs one of the `modes`."""
