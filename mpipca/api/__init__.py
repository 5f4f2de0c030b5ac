"""Each job from its inputs to its outputs, for the command line and for Python callers alike.

`public` has the functions that `import mpipca` offers. A fit is in `fitting`, transform and evaluate are in
`applying`, and inverse is in `inverting`.
"""
