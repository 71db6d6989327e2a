"""A target picks a layout, and owns file names, companion files and the card's lines."""
