"""The three modes of k-means, a module each with a `solve` and a `cost`."""
