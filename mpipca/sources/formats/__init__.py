"""The readers of files, one for each format or family of formats."""
