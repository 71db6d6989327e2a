name: gemma-3-270m
repo: google/gemma-3-270m
revision: null
license: gemma
config:
  model_type: gemma3_text
  vocab_size: 262144
  max_position_embeddings: 32768
  hidden_size: 640
  intermediate_size: 2048
  num_hidden_layers: 18
  num_attention_heads: 4
  num_key_value_heads: 1
  rope_theta: 1000000
  head_dim: 256
  sliding_window: 512
  tie_word_embeddings: true
