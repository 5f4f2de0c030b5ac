"""Ranks, threads and launchers. The only package that imports mpi4py."""
