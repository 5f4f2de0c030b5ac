"""The readers of files, and the stores and layouts that they share."""
