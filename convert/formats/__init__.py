"""Weight files: mapped reading and streamed writing. Nothing here knows a model."""
