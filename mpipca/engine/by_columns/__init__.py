"""The split by columns: a dataset whose rows are the columns of another."""
