name: gpt2-large
repo: openai-community/gpt2-large
revision: 32b71b12589c2f8d625668d2335a01cac3249519
license: mit
config: {model_type: gpt2, n_embd: 1280, n_layer: 36, n_head: 20}
