"""Stores: arrays in files, from which any box of values can be read."""
