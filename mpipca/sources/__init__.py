"""Readers that show any input as a matrix of rows, one module per format."""
