name: qwen3-0.6b
repo: Qwen/Qwen3-0.6B
revision: null
license: apache-2.0
config:
  model_type: qwen3
  vocab_size: 151936
  max_position_embeddings: 40960
  hidden_size: 1024
  intermediate_size: 3072
  num_hidden_layers: 28
  num_attention_heads: 16
  num_key_value_heads: 8
  rope_theta: 1000000
  head_dim: 128
  tie_word_embeddings: true
