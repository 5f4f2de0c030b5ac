"""PCA with the columns divided among the ranks, for few long rows."""
