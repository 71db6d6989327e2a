defaults:
  - qwen3-0.6b
  - _self_

name: qwen3-0.6b-base
repo: Qwen/Qwen3-0.6B-Base
