"""For llama.cpp and Ollama."""

import re
from dataclasses import replace

from convert.files.jsonfile import Json
from convert.sources.licence import read_licence
from convert.sources.repo import Repo
from convert.targets.card import card_files
from convert.targets.target import Contents, Target
from convert.text import gguf_settings
from convert.text.modelfile import modelfile, modelfile_notes
from convert.text.tokenizer import Tokenizer

WEIGHTS, MODELFILE = "model.gguf", "Modelfile"
FILE_TYPES = {"float32": "ALL_F32", "float16": "MOSTLY_F16", "bfloat16": "MOSTLY_BF16"}
LINES = [
    "ollama create my-model -f Modelfile",
    "ollama run my-model",
    "",
    f'llama-completion -m {WEIGHTS} -p "Every effort moves" -n 30 --temp 0 -no-cnv',
]
TELLING_NAME = re.compile("phi-?3|modern-bert|qwen2-beta", re.IGNORECASE)  # The programs act on these in general.name.
NEWER_OLLAMA = "0.30"
OLLAMAS_OWN_RULES = {"qwen3": "qwen2"}
CHAT_LINES = [f"llama-completion -m {WEIGHTS} --jinja  # To chat."]


class GGUF(Target):
    """The gguf package is imported only when it is used, so that other targets do not pay for it."""

    layout_name = "gguf"
    usual_files = (MODELFILE,)
    spares_small_tensors = True

    def metadata(self, contents: Contents) -> Json:
        from gguf import GGML_QUANT_VERSION, Keys, LlamaFileType

        from convert.text.gguf_vocabulary import vocabulary_metadata

        dtype, name = contents.encoding.name, contents.source.name.encode(errors="replace").decode()
        licence = contents.settings.license or read_licence(contents.source).get("license")
        return {
            **contents.config,
            Keys.General.NAME: contents.family.name if TELLING_NAME.search(name) else name,
            **({Keys.General.LICENSE: licence} if isinstance(licence, str) else {}),
            Keys.General.FILE_TYPE: int(LlamaFileType[FILE_TYPES.get(dtype, f"MOSTLY_{dtype.upper()}")]),
            Keys.General.QUANTIZATION_VERSION: GGML_QUANT_VERSION,
            **gguf_settings.sampling_metadata(contents.text, contents.spec.context_length),
            **vocabulary_metadata(contents.text, contents.spec.vocab_size),
        }

    def files(self, contents: Contents, metadata: Json) -> dict[str, bytes]:
        needs = _needs_newer_ollama(contents, metadata)
        lines = [*(f"# {need}." for need in needs), *LINES, *(CHAT_LINES if contents.text.chat_template else [])]
        text = modelfile(contents.text, WEIGHTS, contents.spec.context_length, NEWER_OLLAMA if needs else None)
        return card_files(contents, "gguf", "llama.cpp and Ollama", "sh", lines) | {MODELFILE: text.encode()}

    def notes(self, contents: Contents, metadata: Json) -> list[str]:
        return modelfile_notes(contents.text) + _needs_newer_ollama(contents, metadata)

    def left_out(self, contents: Contents) -> list[str]:
        return super().left_out(contents) + list(gguf_settings.left_out(contents.text, contents.spec.context_length))

    def as_shipped(self, tokenizer: Tokenizer) -> Tokenizer:
        start, _ = tokenizer.frame()
        return replace(tokenizer, encode=lambda text: start + tokenizer.encode_bare(text))

    def tokenizer(self, artifact: Repo, config: Json) -> Tokenizer:
        from convert.text.gguf_vocabulary import tokenizer_from_metadata

        return tokenizer_from_metadata(config)


def _needs_newer_ollama(contents: Contents, metadata: Json) -> list[str]:
    """Older ones run some families in an engine of their own, which heeds less of the file."""
    own_rule = OLLAMAS_OWN_RULES.get(metadata["general.architecture"])
    reasons = []
    if own_rule and metadata["tokenizer.ggml.pre"] != own_rule:
        reasons.append("split its text by another rule")
    if own_rule and gguf_settings.sampling(contents.text)["repetition_penalty"] != 1:
        reasons.append("ignore its repetition penalty")
    return [f"Ollama {NEWER_OLLAMA} or newer is needed: older ones {reason}" for reason in reasons]
