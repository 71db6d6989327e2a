name: gpt2-small
repo: openai-community/gpt2
revision: 607a30d783dfa663caf39e06633721c8d4cfcd7e
license: mit
config: {model_type: gpt2, n_embd: 768, n_layer: 12, n_head: 12}
