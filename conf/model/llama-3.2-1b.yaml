name: llama-3.2-1b
repo: meta-llama/Llama-3.2-1B
revision: null
license: llama3.2
config:
  model_type: llama
  vocab_size: 128256
  max_position_embeddings: 131072
  hidden_size: 2048
  intermediate_size: 8192
  num_hidden_layers: 16
  num_attention_heads: 32
  num_key_value_heads: 8
  rope_theta: 500000
  rms_norm_eps: 1.0e-5
  rope_scaling:
    rope_type: llama3
    factor: 32.0
    low_freq_factor: 1.0
    high_freq_factor: 4.0
    original_max_position_embeddings: 8192
  tie_word_embeddings: true
