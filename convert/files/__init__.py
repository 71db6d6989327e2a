"""Plain files: hashes, JSON, locks, free space and durability."""
