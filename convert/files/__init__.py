"""Plain files: hashes, JSON, free space and durability."""
