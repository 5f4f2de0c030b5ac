"""The fitted models, their files, and their use on rows in memory."""
