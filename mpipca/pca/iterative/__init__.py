"""The algebra of the modes that iterate: subspaces, probes, and the methods that use them."""
