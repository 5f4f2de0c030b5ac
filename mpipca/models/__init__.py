"""Fitted models and the preparation of their input."""
