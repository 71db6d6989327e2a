"""LoRA as the book, PEFT and mlx-lm save it."""
