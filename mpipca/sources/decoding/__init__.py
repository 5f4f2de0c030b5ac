"""What several formats share on the way from stored arrays or text to labelled rows."""
