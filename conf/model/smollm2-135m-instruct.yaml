name: smollm2-135m-instruct
repo: HuggingFaceTB/SmolLM2-135M-Instruct
revision: 12fd25f77366fa6b3b4b768ec3050bf629380bac
license: apache-2.0
config:
  model_type: llama
  vocab_size: 49152
  max_position_embeddings: 8192
  hidden_size: 576
  intermediate_size: 1536
  num_hidden_layers: 30
  num_attention_heads: 9
  num_key_value_heads: 3
  rope_theta: 100000
  rms_norm_eps: 1.0e-5
  tie_word_embeddings: true
