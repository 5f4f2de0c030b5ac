"""What is done to a row before a solver or a model sees it.

`step` says what a step is, `steps/` has them, and `pipeline` runs them in order.
"""
