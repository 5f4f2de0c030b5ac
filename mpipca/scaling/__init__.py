"""Scaling studies: their points, launches, batch scripts, analysis and report."""
