name: gpt2-medium
repo: openai-community/gpt2-medium
revision: 6dcaa7a952f72f9298047fd5137cd6e4f05f41da
license: mit
config: {model_type: gpt2, n_embd: 1024, n_layer: 24, n_head: 16}
