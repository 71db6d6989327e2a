"""Tokenizers, their files and chat templates. Nothing here imports torch."""
