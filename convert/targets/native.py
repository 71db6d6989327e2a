"""For the book's own classes."""

from convert.files.jsonfile import Json, json_bytes
from convert.sources.source import CONFIG
from convert.targets.card import card_files
from convert.targets.target import Contents, Target

BOOK = "Sebastian Raschka's *Build a Large Language Model (From Scratch)*"


class Native(Target):
    def __init__(self, cached: bool) -> None:
        self.cached, self.layout_name = cached, "book-kv" if cached else "book"

    def files(self, contents: Contents, metadata: Json) -> dict[str, bytes]:
        config = contents.config | ({"dtype": contents.encoding.name} if "dtype" in contents.config else {})
        audience = f"`{contents.family.book_class}` from {BOOK}"
        card = card_files(contents, "pytorch", audience, "python", self._lines(contents))
        return card | {CONFIG: json_bytes(config)} | contents.text_files

    def _lines(self, contents: Contents) -> list[str]:
        family, spec, is_pth = contents.family, contents.spec, contents.settings.format == "pth"
        weights = 'torch.load("model.pth", weights_only=True)' if is_pth else 'load_file("model.safetensors")'
        position = (
            "a text's last token, with no padding"
            if contents.skips_padding
            else "the last position, padded as in training"
        )
        return [
            "import json",
            "import torch",
            f"from llms_from_scratch.{family.book_modules[self.cached]} import {family.book_class}",
            *([] if is_pth else ["from safetensors.torch import load_file"]),
            "",
            'config = json.load(open("config.json"))',
            *(['config["dtype"] = getattr(torch, config["dtype"])'] if "dtype" in contents.config else []),
            f"model = {family.book_class}(config)",
            *(['model.out_head = torch.nn.Linear(config["emb_dim"], len(config["labels"]))'] if spec.labels else []),
            f"model.load_state_dict({weights}{', assign=True' if spec.n_experts else ''})",
            *([f"model.eval()  # Read the logits of {position}."] if spec.labels else []),
        ]
