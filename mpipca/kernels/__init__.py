"""Blocks of rows and their products. Nothing here knows of files or ranks.

`values/` holds matrices that are no plain arrays, `blocks/` multiplies any of them, and `nearest` finds
centres. `c/` has the compiled loops, which `compiled` loads.
"""
