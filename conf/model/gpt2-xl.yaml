name: gpt2-xl
repo: openai-community/gpt2-xl
revision: 15ea56dee5df4983c59b2538573817e1667135e2
license: mit
config: {model_type: gpt2, n_embd: 1600, n_layer: 48, n_head: 25}
