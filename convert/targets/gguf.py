"""For llama.cpp and Ollama."""

from convert.files.jsonfile import Json
from convert.sources.licence import read_licence
from convert.sources.repo import Repo
from convert.targets.card import card_files
from convert.targets.target import Contents, Target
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
CHAT_LINES = [f"llama-completion -m {WEIGHTS} --jinja  # To chat."]


class GGUF(Target):
    """The gguf package is imported only when it is used, so that other targets do not pay for it."""

    layout_name = "gguf"
    usual_files = (MODELFILE,)
    spares_small_tensors = True

    def metadata(self, contents: Contents) -> Json:
        from gguf import GGML_QUANT_VERSION, Keys, LlamaFileType

        from convert.text.gguf_vocabulary import vocabulary_metadata

        dtype = contents.encoding.name
        licence = contents.settings.license or read_licence(contents.source).get("license")
        return {
            **contents.config,
            Keys.General.NAME: contents.source.name.encode(errors="replace").decode(),
            **({Keys.General.LICENSE: licence} if isinstance(licence, str) else {}),
            Keys.General.FILE_TYPE: int(LlamaFileType[FILE_TYPES.get(dtype, f"MOSTLY_{dtype.upper()}")]),
            Keys.General.QUANTIZATION_VERSION: GGML_QUANT_VERSION,
            **vocabulary_metadata(contents.text, contents.spec.vocab_size),
        }

    def files(self, contents: Contents) -> dict[str, bytes]:
        card = card_files(
            contents, "gguf", "llama.cpp and Ollama", "sh", LINES + (CHAT_LINES if contents.text.chat_template else [])
        )
        return card | {MODELFILE: modelfile(contents.text, WEIGHTS).encode()}

    def notes(self, contents: Contents) -> list[str]:
        return modelfile_notes(contents.text)

    def tokenizer(self, artifact: Repo, config: Json) -> Tokenizer:
        from convert.text.gguf_vocabulary import tokenizer_from_metadata

        return tokenizer_from_metadata(config)
