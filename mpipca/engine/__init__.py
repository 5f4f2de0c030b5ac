"""The dataset, its one loop over blocks, the memory plan and checkpoints."""
