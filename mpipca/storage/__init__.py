"""The files that mpipca writes: versioned, and replaced atomically."""
