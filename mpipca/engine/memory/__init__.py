"""A rank's memory: the ledger that divides it, and the cache that gets the rest."""
