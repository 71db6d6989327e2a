"""Tokenizers, chat templates and generation settings. Nothing here imports torch."""
