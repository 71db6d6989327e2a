"""The artifact's README.md, which is also its Hub model card."""

import re

import yaml

from convert.config.settings import Settings
from convert.families.family import Family
from convert.sources.hub import HubRepo
from convert.sources.licence import read_licence
from convert.sources.repo import Repo
from convert.sources.source import CONFIG


def model_card(repo: Repo, family: Family, settings: Settings, dtype: str) -> bytes:
    is_hf = settings.target == "hf"
    metadata = {
        **(read_licence(repo) if CONFIG in repo.sizes or repo.is_published else {}),
        **({"base_model": repo.repo_id} if isinstance(repo, HubRepo) else {}),
        "library_name": "transformers" if is_hf else "pytorch",
        "pipeline_tag": "text-generation",
        "tags": [family.name, "llms-from-scratch"],
    }
    title = re.sub(r"([!-,/:-@\[-`{-~])", r"\\\1", " ".join(repo.name.split()))
    book = "Sebastian Raschka's *Build a Large Language Model (From Scratch)*"
    audience = "Hugging Face transformers" if is_hf else f"`{family.book_class}` from {book}"
    code = "\n".join(_transformers_lines() if is_hf else _book_lines(family, settings))
    return (
        f"---\n{yaml.safe_dump(metadata, sort_keys=False)}---\n\n# {title}\n\n"
        f"Weights in {dtype} for {audience}.\n"
        "`manifest.json` records their source, their hashes and the result of verification.\n\n"
        f"To load them, from this folder:\n\n```python\n{code}\n```\n"
    ).encode(errors="replace")


def _transformers_lines() -> list[str]:
    return [
        "from transformers import AutoModelForCausalLM",
        "",
        'model = AutoModelForCausalLM.from_pretrained(".")',
    ]


def _book_lines(family: Family, settings: Settings) -> list[str]:
    is_pth = settings.format == "pth"
    weights = 'torch.load("model.pth", weights_only=True)' if is_pth else 'load_file("model.safetensors")'
    return [
        "import json",
        "import torch",
        f"from llms_from_scratch.{family.book_modules[settings.target]} import {family.book_class}",
        *([] if is_pth else ["from safetensors.torch import load_file"]),
        "",
        'config = json.load(open("config.json"))',
        *(['config["dtype"] = getattr(torch, config["dtype"])'] if family.config_has_dtype else []),
        f"model = {family.book_class}(config)",
        f"model.load_state_dict({weights})",
    ]
