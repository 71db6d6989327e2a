"""Saves a transformers model as a torchtitan run saves a step. The names were checked against 0.2.2 and 0.3.0."""

import warnings

import torch
import torch.distributed.checkpoint as dcp

NAMES = {
    "model.embed_tokens": "tok_embeddings",
    "model.": "",
    "lm_head": "output",
    "input_layernorm": "attention_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn": "attention",
    "q_proj": "wq",
    "k_proj": "wk",
    "v_proj": "wv",
    "o_proj": "wo",
    "mlp": "feed_forward",
    "gate_proj": "w1",
    "down_proj": "w2",
    "up_proj": "w3",
}
MOVED_IN_0_3 = {"output": "lm_head", ".wq": ".qkv_linear.wq", ".wk": ".qkv_linear.wk", ".wv": ".qkv_linear.wv"}


def replaced(name, parts):
    for old, new in parts.items():
        name = name.replace(old, new)
    return name


def save_as_torchtitan(model, folder, version="0.3", extra=None):
    state = {}
    for name, tensor in model.state_dict().items():
        if model.config.model_type == "llama" and ("q_proj" in name or "k_proj" in name):
            halves = tensor.unflatten(0, (-1, 2, model.config.head_dim // 2))
            tensor = halves.transpose(1, 2).flatten(0, 2)
        name = replaced(name, NAMES)
        if version == "0.3":
            name = replaced(name, MOVED_IN_0_3)
        state[name] = tensor.clone()
    state["optimizer"] = {"state.tok_embeddings.weight.exp_avg": torch.ones(3, 3)}
    state["train_state"] = {"step": 1}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "torch.distributed is disabled")
        dcp.save(state | (extra or {}), checkpoint_id=folder, no_dist=True)
    return folder
