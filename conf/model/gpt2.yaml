# The name that the Hub uses for gpt2-small.
defaults:
  - gpt2-small
