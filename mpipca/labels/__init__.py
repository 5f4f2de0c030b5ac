"""What an input knows about its rows and its features, besides their values."""
