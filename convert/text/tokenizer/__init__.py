"""Reading a tokenizer from its files, choosing among several, and shipping one."""
