"""Blocks of rows and their tuned BLAS calls. Nothing here knows of files or ranks."""
