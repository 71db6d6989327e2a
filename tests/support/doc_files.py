"""The files that the commands in the docs take for granted. Each function makes one at the path that it is given."""

import json
from pathlib import Path

import torch
import transformers
from reasoning_from_scratch.qwen3 import QWEN_CONFIG_06_B, Qwen3Model
from torch.distributed import checkpoint as dcp

import convert
from convert.config.compose import compose
from tests.support.models import byte_tokenizer, edit_json, hf_config, load_hf, save, state_dict, tuned

CHAT_TOKENS = ["<|im_start|>", "<|im_end|>", "<think>", "</think>"]
CHATML = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
VOCABULARY = 288  # The bytes, the special tokens and some padding.
UNSAMPLED = {"sample": {"max_new_tokens": 0}, "verify": False}


def tiny_model(family):
    """Return a model whose weights are small, as they are before training, so that it passes any max_kl."""
    torch.manual_seed(0)
    config = hf_config(family, vocab_size=VOCABULARY, hidden_size=256, intermediate_size=256, num_hidden_layers=1)
    return transformers.AutoModelForCausalLM.from_config(config)


def tokenizer_file(path):
    tokenizer = byte_tokenizer()
    tokenizer.add_special_tokens(CHAT_TOKENS)
    tokenizer.save(str(path))


def tokenizer_folder(path):
    path.mkdir(exist_ok=True)
    tokenizer_file(path / "tokenizer.json")


def chat_model(path, family="llama"):
    save(tiny_model(family), path, tokenizer=False)
    tokenizer_folder(path)
    (path / "chat_template.jinja").write_text(CHATML)


def checkpoints(pattern):
    for name in ("a/checkpoint-5", "a/checkpoint-10", "b/checkpoint-5"):
        chat_model(pattern.parents[1] / name)


def distributed_checkpoint(path):
    dcp.save({"model": tiny_model("qwen3").state_dict()}, checkpoint_id=path)


def tiny_lora(path):
    chat_model(Path("lora-base"), "qwen2")
    tuned(tiny_model("qwen2"), "llama", path)
    edit_json(path / "adapter_config.json", base_model_name_or_path="lora-base")


def sequels_model(path):
    """Save the sequel's class. It keeps the width and the depth of Qwen3 0.6B, or model= would not apply to it."""
    sizes = {"vocab_size": VOCABULARY, "hidden_dim": 32, "context_length": 512}
    torch.save(Qwen3Model(QWEN_CONFIG_06_B | sizes).state_dict(), path)


def smollm2():
    preset = compose(["model=smollm2-135m-instruct"]).model
    return load_hf(preset.repo, revision=preset.revision)


def smollm2_lora(path):
    tuned(smollm2(), "llama", path, lora_alpha=0.1)  # Its factors are random, so a larger scale ruins the model.


def smollm2_weights(path):
    """Save SmolLM2's weights, with no config beside them."""
    smollm2().save_pretrained(path.parent)
    for config in path.parent.glob("*.json"):
        config.unlink()


def hf_artifact(path):
    chat_model(Path("../tiny"))
    convert.run(source="../tiny", target="hf", out=path, **UNSAMPLED)


def gpt2_artifact(path):
    convert.run(out=path, **UNSAMPLED)


def gpt2_with_a_trained_norm(path):
    state = state_dict(convert.run(out="../gpt2-small", **UNSAMPLED).folder)
    state["final_norm.scale"] += 0.01
    state["final_norm.shift"] += 0.01
    torch.save(state, path)


def chats(path):
    """Write a few chats, which differ from those of any file with another name."""
    with path.open("w") as file:
        for number in range(12):
            question = {"role": "user", "content": f"What follows {number} in {path.stem}?"}
            answer = {"role": "assistant", "content": f"Ahoy, sailor! {number + 1} follows {number}."}
            print(json.dumps({"prompt": [question], "completion": [answer]}), file=file)


# By the word that names the file in a command.
FILES = {
    "artifacts/gpt2-small-float32": gpt2_artifact,
    "my-model": hf_artifact,
    "model.pth": gpt2_with_a_trained_norm,
    "grpo.pth": sequels_model,
    "gdpo.pth": sequels_model,
    "tokenizer-base.json": tokenizer_file,
    "tokenizer-reasoning.json": tokenizer_file,
    "my-tokenizer": tokenizer_folder,
    "run": chat_model,
    "run/model.safetensors": smollm2_weights,
    "run/checkpoint-100": distributed_checkpoint,
    "runs/*/checkpoint-*": checkpoints,
    "runs/captain": smollm2_lora,
    "runs/lora": tiny_lora,
    "train.jsonl": chats,
    "held-out.jsonl": chats,
    "tiny-qwen2": lambda path: chat_model(path, "qwen2"),
    "tiny-qwen3": lambda path: chat_model(path, "qwen3"),
}
