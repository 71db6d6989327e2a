"""Where checkpoints come from: the Hub or the disk. Nothing here imports torch."""
