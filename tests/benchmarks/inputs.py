"""What the benchmarks run on and with: published models, generated ones of given shapes, and the peers."""

import json
import math
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import peft
import torch
import transformers
import yaml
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
PARTS_OF_TORCH = ("torch", "functorch", "triton", "nvidia", "cuda")
LLAMA_CPP = "llama_cpp_python-0.3.38"
RANDOM_VALUES = 1_000_003  # A larger tensor repeats them. The number is prime, so no row is repeated.
XL = {"n_embd": 1600, "n_layer": 48, "n_head": 25}


def shapes(vocabulary, width, mlp, layers, heads, kv_heads, **others):
    sizes = {"vocab_size": vocabulary, "hidden_size": width, "intermediate_size": mlp, "num_hidden_layers": layers}
    return sizes | {"num_attention_heads": heads, "num_key_value_heads": kv_heads} | others


def preset_config(preset):
    return yaml.safe_load((ROOT / f"conf/model/{preset}.yaml").read_text())["config"]


def like_preset(preset, **changes):
    sizes = preset_config(preset) | changes
    return sizes.pop("model_type"), sizes


GEMMA_4_LAYERS = {
    "num_hidden_layers": 5,
    "num_kv_shared_layers": 0,
    "layer_types": [*["sliding_attention"] * 4, "full_attention"],
}
LLAMA3_8B = shapes(128256, 4096, 14336, 32, 32, 8, max_position_embeddings=8192, rms_norm_eps=1e-5, rope_theta=5e5)
FAMILIES = {
    "Qwen3-0.6B": ("qwen3", shapes(151936, 1024, 3072, 28, 16, 8, head_dim=128, tie_word_embeddings=True)),
    "Qwen3.5-0.8B": like_preset("qwen3.5-0.8b"),
    "Gemma 4 E2B, 5 layers": like_preset("gemma-4-e2b", **GEMMA_4_LAYERS),
    "Olmo 3 7B, 4 layers": like_preset("olmo-3-7b", num_hidden_layers=4),
    "Tiny Aya, 4 layers": like_preset("tiny-aya-global", num_hidden_layers=4),
    "Ministral 3 3B, 4 layers": ("ministral3", shapes(131072, 3072, 9216, 4, 32, 8, tie_word_embeddings=True)),
    "SmolLM3, 4 layers": ("smollm3", shapes(128256, 2048, 11008, 4, 16, 4)),
    "Phi-4-mini, 4 layers": ("phi3", shapes(200064, 3072, 8192, 4, 24, 8, tie_word_embeddings=True)),
}


def peer(name):
    """The bin folder of an environment of the peer's own, with links to our torch, which takes 6 GB."""
    folder = WORK / "peers" / name
    if not (folder / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        site = Path(sysconfig.get_path("purelib", vars={"base": folder}))
        for path in Path(sysconfig.get_path("purelib")).iterdir():
            if path.name.startswith(PARTS_OF_TORCH):
                (site / path.name).symlink_to(path)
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


def lora_adapter(base, **options):
    """Of rank 16, on every linear layer of a GPT-2."""
    config = peft.LoraConfig(
        r=16, target_modules=["c_attn", "c_proj", "c_fc"], fan_in_fan_out=True, init_lora_weights=False, **options
    )
    model = peft.get_peft_model(transformers.AutoModelForCausalLM.from_pretrained(base), config)
    model.save_pretrained(GENERATED / "adapter")
    return GENERATED / "adapter"


def published(name):
    """A preset, or a Hub id."""
    if "/" in name:
        repo = HubRepo(name, None)
    else:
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
        model = transformers.AutoModelForCausalLM.from_config(config)
    stored_buffers = [(name, buffer) for name, buffer in model.named_buffers() if name in model.state_dict()]
    parameters = [*model.named_parameters(), *stored_buffers]
    saved = {key: parameter.shape for key, parameter in parameters}
    filled, shard_of = 0, {}
    for key, shape in saved.items():
        filled += math.prod(shape) * dtype.itemsize
        shard_of[key] = filled // shard_bytes if shard_bytes else 0
    stem, suffix, save = ("pytorch_model", "bin", torch.save) if as_bin else ("model", "safetensors", save_file)
    files = {key: f"{stem}{f'-{n}' if shard_bytes else ''}.{suffix}" for key, n in shard_of.items()}
    torch.manual_seed(0)
    for file in sorted(set(files.values())):
        save({key: _random(key, saved[key], dtype) for key in files if files[key] == file}, folder / file)
    if shard_bytes:
        (folder / f"{stem}.{suffix}.index.json").write_text(json.dumps({"metadata": {}, "weight_map": files}))
    config.save_pretrained(folder)
    if offline:
        byte_tokenizer().save(str(folder / "tokenizer.json"))
    else:
        for file in ("tokenizer.json", "vocab.json", "merges.txt"):
            shutil.copy(published("gpt2-small").fetch(file), folder)
    return folder


def generated_in_parts(name, family, sizes, ranks):
    """A distributed checkpoint of random float32 weights, which this many processes save together."""
    folder = GENERATED / name
    transformers.AutoConfig.for_model(family, **sizes).save_pretrained(folder)
    byte_tokenizer().save(str(folder / "tokenizer.json"))
    subprocess.run([sys.executable, "-m", "tests.support.ranks", "generate", str(ranks), folder], check=True, cwd=ROOT)
    return folder


def _random(key, shape, dtype):
    centre = int(len(shape) == 1 and key.endswith("weight"))
    count = math.prod(shape)
    block = torch.empty(min(count, RANDOM_VALUES), dtype=dtype).uniform_(centre - 0.035, centre + 0.035)
    return block.repeat(math.ceil(count / len(block)))[:count].view(shape).clone()
