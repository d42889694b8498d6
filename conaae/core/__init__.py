"""Array tools that every stage shares."""
