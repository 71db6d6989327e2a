"""For Hugging Face transformers."""

from convert.files.jsonfile import json_bytes
from convert.sources.source import CONFIG
from convert.targets.card import card_files
from convert.targets.target import Contents, Target

LINES = ["from transformers import AutoModelForCausalLM", "", 'model = AutoModelForCausalLM.from_pretrained(".")']


class HuggingFace(Target):
    layout_name = "hf"

    def weights_file(self, format: str) -> str:
        return "pytorch_model.bin" if format == "pth" else super().weights_file(format)

    def files(self, contents: Contents) -> dict[str, bytes]:
        dtype = dict.fromkeys(("dtype", "torch_dtype"), contents.encoding.name)  # Older releases read the second.
        config = contents.config | dtype | contents.text.token_ids
        card = card_files(contents, "transformers", "Hugging Face transformers", "python", LINES)
        return card | {CONFIG: json_bytes(config)} | contents.text.files
