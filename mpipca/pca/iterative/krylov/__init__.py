"""The parts of block Krylov. `pca/modes/krylov.py` puts them together."""
