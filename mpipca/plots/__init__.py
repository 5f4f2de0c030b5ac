"""Figures of models, scores and scaling studies."""
