"""Text tables: CleverCSV tells their delimiter, and pandas parses them."""
