"""Blocks of rows, a class for each kind of values. `factory.make_block` picks the class."""
