"""What runs a solver's passes on all ranks.

Solvers hold a `Dataset`, and reduce it into `summaries`. `plan` fits that into memory, `streaming/` does it,
and `checkpoints/` saves it on the way.
"""
