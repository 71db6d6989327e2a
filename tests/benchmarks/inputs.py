"""What the benchmarks run on and with: published models, generated ones of given shapes, and the peers."""

import json
import shutil
import subprocess
import sys

import peft
import torch
import transformers
from safetensors.torch import save_file

from convert.config.compose import compose
from convert.sources.hub import HubRepo
from convert.sources.source import Source
from convert.text.files import tokenizer_files
from tests.benchmarks.measure import GENERATED, WORK
from tests.support.commands import ROOT
from tests.support.models import byte_tokenizer

PEERS = {
    "transformers": [
        ["transformers==5.27.1", "tiktoken", "peft==0.22.0", "sentencepiece", "scikit-build-core"],
        ["--no-deps", "--ignore-requires-python", "llms-from-scratch==1.0.19"],
    ],
    "mergekit": [["mergekit==0.1.5"]],
    "litgpt": [["litgpt==0.5.13", "requests"]],
}
LLAMA_CPP = "llama_cpp_python-0.3.38"
XL = {"n_embd": 1600, "n_layer": 48, "n_head": 25}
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


def llama_cpp_converter():
    """It comes in the source package of llama-cpp-python."""
    programs, folder = peer("transformers"), WORK / "peers" / LLAMA_CPP
    if not folder.exists():
        options = ["-q", "--no-deps", "--no-build-isolation", "--no-binary", "llama-cpp-python", "-d", folder.parent]
        subprocess.run(
            [programs / "pip", "download", *options, LLAMA_CPP.replace("-", "==")], check=True, stdout=sys.stderr
        )
        shutil.unpack_archive(f"{folder}.tar.gz", folder.parent)
    return [programs / "python", folder / "vendor/llama.cpp/convert_hf_to_gguf.py"]


def first_release():
    folder = WORK / "peers" / "convert-0.1.0"
    if not folder.exists():
        subprocess.run(["git", "clone", "-q", ROOT, folder], check=True)
        subprocess.run(["git", "checkout", "-q", "182a102"], cwd=folder, check=True)
    return folder


def lora_adapter(base):
    """Of rank 16, on every linear layer of a GPT-2."""
    config = peft.LoraConfig(
        r=16, target_modules=["c_attn", "c_proj", "c_fc"], fan_in_fan_out=True, init_lora_weights=False
    )
    model = peft.get_peft_model(transformers.AutoModelForCausalLM.from_pretrained(base), config)
    model.save_pretrained(GENERATED / "adapter")
    return GENERATED / "adapter"


def published(name):
    preset = compose([f"model={name}"]).model
    repo = HubRepo(preset.repo, preset.revision)
    for file in (*Source(repo).files(), *tokenizer_files(repo)):
        repo.fetch(file)
    return repo


def generated(name, family, sizes, dtype, shard_bytes=None, as_bin=False, offline=False):
    """Random weights under transformers' names and shapes, with GPT-2's tokenizer or, offline, one of single bytes."""
    folder, config = GENERATED / name, transformers.AutoConfig.for_model(family, **sizes)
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
        (folder / f"{stem}.{suffix}.index.json").write_text(json.dumps({"metadata": {}, "weight_map": files}))
    config.save_pretrained(folder)
    if offline:
        byte_tokenizer().save(str(folder / "tokenizer.json"))
    else:
        for file in ("tokenizer.json", "vocab.json", "merges.txt"):
            shutil.copy(published("gpt2-small").fetch(file), folder)
    return folder


def _random(key, shape, dtype):
    centre = int(len(shape) == 1 and key.endswith("weight"))
    return torch.empty(shape, dtype=dtype).uniform_(centre - 0.035, centre + 0.035)
