"""Lazy tensors, and the encodings that turn their values into bytes."""
