# Qwen3's table, with a router and experts in place of each MLP.
extends: qwen3

rules:
  - {hf: "layers.{layer}.mlp.gate.weight", native: "trf_blocks.{layer}.ff.gate.weight"}
  - {hf: "layers.{layer}.mlp.experts.{expert}.gate_proj.weight", native: "trf_blocks.{layer}.ff.fc1.{expert}.weight"}
  - {hf: "layers.{layer}.mlp.experts.{expert}.up_proj.weight", native: "trf_blocks.{layer}.ff.fc2.{expert}.weight"}
  - {hf: "layers.{layer}.mlp.experts.{expert}.down_proj.weight", native: "trf_blocks.{layer}.ff.fc3.{expert}.weight"}
