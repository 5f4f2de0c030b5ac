"""A fit's components while the ranks hold them in parts, and what is done with them then."""
