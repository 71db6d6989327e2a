"""Llama 3 and its near twin, Qwen3: the book's Llama3Model and Qwen3Model."""
