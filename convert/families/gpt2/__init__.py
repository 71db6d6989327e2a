"""GPT-2: the book's GPTModel."""
