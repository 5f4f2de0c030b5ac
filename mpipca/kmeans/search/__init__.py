"""The search of mode `auto`, which finds good centres on mini-batches."""
