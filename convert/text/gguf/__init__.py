"""The tokenizer, templates and generation settings as llama.cpp and Ollama take them."""
