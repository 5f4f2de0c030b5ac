"""Sources that show other sources differently."""
