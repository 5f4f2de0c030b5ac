"""Any input as a matrix of rows.

`base` says what a source is. `opening` makes one of files, with a module of `formats/`, and `objects` makes
one of what a Python caller holds. `views/` shows sources differently.
"""
