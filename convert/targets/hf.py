"""For Hugging Face transformers."""

from convert.files.jsonfile import Json, json_bytes
from convert.sources.source import CONFIG
from convert.targets.card import card_files
from convert.targets.target import Contents, Target

LINES = ["from transformers import AutoModelForCausalLM", "", 'model = AutoModelForCausalLM.from_pretrained(".")']
CLASSIFIER_LINES = [
    "import torch",
    "from transformers import AutoModelForSequenceClassification, AutoTokenizer",
    "",
    'model = AutoModelForSequenceClassification.from_pretrained(".")',
    'tokenizer = AutoTokenizer.from_pretrained(".")',
]
BOOK_PADDING_LINES = [
    "",
    "",
    "def classify(text, max_length, pad_token_id=50256):",
    '    """As in the book: max_length is the length that the training texts were padded to, or 0 if they were not."""',
    "    ids = tokenizer.encode(text)[: max_length or None][: model.config.n_positions]",
    "    ids += [pad_token_id] * (max_length - len(ids))",
    "    with torch.no_grad():",
    "        return model.config.id2label[model(torch.tensor([ids])).logits.argmax().item()]",
]


class HuggingFace(Target):
    layout_name = "hf"

    def weights_file(self, format: str) -> str:
        return "pytorch_model.bin" if format == "pth" else super().weights_file(format)

    def files(self, contents: Contents, metadata: Json) -> dict[str, bytes]:
        dtype = dict.fromkeys(("dtype", "torch_dtype"), contents.encoding.name)  # Older releases read the second.
        config = contents.config | dtype | contents.text.config_ids
        config |= {key: value for key, value in contents.other_config.items() if key not in config}
        lines = LINES
        if contents.spec.labels:
            lines = CLASSIFIER_LINES[1:] if contents.skips_padding else CLASSIFIER_LINES + BOOK_PADDING_LINES
        card = card_files(contents, "transformers", "Hugging Face transformers", "python", lines)
        return card | {CONFIG: json_bytes(config)} | contents.text_files

    def left_out(self, contents: Contents) -> list[str]:
        return []
