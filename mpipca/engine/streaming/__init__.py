"""How a pass runs: rows are dealt to ranks and threads, read in windows, and used in blocks."""
