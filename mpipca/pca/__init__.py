"""Principal component analysis of a dataset.

`fit` is the entry. `planning` chooses a split and a mode, `solving` runs that mode, and `spectrum` makes a
model of what it found.
"""
