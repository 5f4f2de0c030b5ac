"""Blocks of rows and their products. Nothing here knows of files or ranks."""
