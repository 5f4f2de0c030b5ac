"""What is done to a row before a solver or a model sees it."""
