"""What the benchmarks run on and with: published models, generated ones of given shapes, and the peers."""

import json
import shutil
import subprocess
import sys

import torch
import transformers
from safetensors.torch import save_file

from convert.config.compose import compose
from convert.sources.hub import HubRepo
from convert.sources.source import Source
from convert.text.files import Files, tokenizer_files
from tests.benchmarks.measure import WORK

PEERS = {
    "transformers": [
        ["transformers==5.27.1", "tiktoken"],
        ["--no-deps", "--ignore-requires-python", "llms-from-scratch==1.0.19"],
    ],
    "mergekit": [["mergekit==0.1.5"]],
    "litgpt": [["litgpt==0.5.13", "requests"]],
}
LLAMA3_8B = {
    "vocab_size": 128256,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 8192,
    "rms_norm_eps": 1e-5,
    "rope_theta": 500000.0,
}


def peer(name):
    """The bin folder of an environment of the peer's own, with the torch that we use."""
    folder = WORK / "peers" / name
    if not (folder / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        for packages in PEERS[name]:
            torch_pin = f"torch=={torch.__version__.partition('+')[0]}"
            subprocess.run([folder / "bin/pip", "install", "-q", torch_pin, *packages], check=True, stdout=sys.stderr)
        (folder / "installed").touch()
    return folder / "bin"


def published(name):
    preset = compose([f"model={name}"]).model
    repo = HubRepo(preset.repo, preset.revision)
    for file in (*Source(repo).files(), *tokenizer_files(repo)):
        repo.fetch(file)
    return repo


def generated(name, family, sizes, dtype, shard_bytes=None, as_bin=False):
    """Random weights under transformers' names and shapes, with GPT-2's tokenizer."""
    folder, config = WORK / "generated" / name, transformers.AutoConfig.for_model(family, **sizes)
    folder.mkdir(parents=True)
    with torch.device("meta"):
        shapes = {k: p.shape for k, p in transformers.AutoModelForCausalLM.from_config(config).named_parameters()}
    filled, shard_of = 0, {}
    for key, shape in shapes.items():
        filled += shape.numel() * dtype.itemsize
        shard_of[key] = filled // shard_bytes if shard_bytes else 0
    stem, suffix, save = ("pytorch_model", "bin", torch.save) if as_bin else ("model", "safetensors", save_file)
    files = {key: f"{stem}{f'-{n}' if shard_bytes else ''}.{suffix}" for key, n in shard_of.items()}
    torch.manual_seed(0)
    for file in sorted(set(files.values())):
        save({key: _random(key, shapes[key], dtype) for key in files if files[key] == file}, folder / file)
    if shard_bytes:
        (folder / f"{stem}.{suffix}.index.json").write_text(json.dumps({"weight_map": files}))
    config.save_pretrained(folder)
    vocabulary = published("gpt2-small")
    for file in Files.of(vocabulary).vocabularies:
        shutil.copy(vocabulary.fetch(file), folder)
    return folder


def _random(key, shape, dtype):
    centre = int(len(shape) == 1 and key.endswith("weight"))
    return torch.empty(shape, dtype=dtype).uniform_(centre - 0.035, centre + 0.035)
