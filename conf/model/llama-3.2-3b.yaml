defaults:
  - llama-3.2-1b
  - _self_

name: llama-3.2-3b
repo: meta-llama/Llama-3.2-3B
config:
  hidden_size: 3072
  num_hidden_layers: 28
  num_attention_heads: 24
