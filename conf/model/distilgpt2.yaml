name: distilgpt2
repo: distilbert/distilgpt2
revision: 2290a62682d06624634c1f46a6ad5be0f47f38aa
license: apache-2.0
config: {model_type: gpt2, n_embd: 768, n_layer: 6, n_head: 12}
