"""One file a stage. pipeline.py has their order."""
