# Qwen3's table, with a router, and each layer's experts stacked.
extends: qwen3-gguf

rules:
  - {gguf: "blk.{layer}.ffn_gate_inp.weight", native: "trf_blocks.{layer}.ff.gate.weight"}
  - {gguf: "blk.{layer}.ffn_gate_exps.weight", native: "trf_blocks.{layer}.ff.fc1.{expert}.weight", ops: [unstack]}
  - {gguf: "blk.{layer}.ffn_up_exps.weight", native: "trf_blocks.{layer}.ff.fc2.{expert}.weight", ops: [unstack]}
  - {gguf: "blk.{layer}.ffn_down_exps.weight", native: "trf_blocks.{layer}.ff.fc3.{expert}.weight", ops: [unstack]}
