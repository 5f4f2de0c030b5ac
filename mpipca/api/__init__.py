"""Open, plan, solve and save: the steps shared by the command line and Python callers."""
