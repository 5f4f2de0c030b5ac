"""Text tables: CleverCSV tells their delimiter, and Arrow parses them."""
