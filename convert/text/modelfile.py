"""The Modelfile with which Ollama runs a GGUF file as transformers runs the source."""

from collections.abc import Iterator

from convert.files.jsonfile import Json
from convert.text.bundle import Bundle
from convert.text.generation import DEFAULTS
from convert.text.go_template import RAW, go_template

RAW_LENGTH = 256  # As in a pipeline. A base model seldom stops, and Ollama would go on for ten contexts.
PARAMETERS = {
    "temperature": ("temperature", float),
    "top_k": ("top_k", int),
    "top_p": ("top_p", float),
    "min_p": ("min_p", float),
    "repetition_penalty": ("repeat_penalty", float),
    "max_new_tokens": ("num_predict", int),
}


def modelfile(text: Bundle, weights_file: str) -> str:
    template, _ = _template(text)
    lines = [
        f"FROM ./{weights_file}",
        f'TEMPLATE """{template}"""',
        *(f'PARAMETER stop """{stop}"""' for stop in _stops(text) if _is_quotable(stop)),
        *(f"PARAMETER {name} {value}" for name, value in _sampling(text.sampling, template == RAW)),
    ]
    return "\n".join(lines) + "\n"


def modelfile_notes(text: Bundle) -> list[str]:
    """What the Modelfile cannot express."""
    lost = [f"a Modelfile cannot spell the stop token {stop!r}" for stop in _stops(text) if not _is_quotable(stop)]
    return _template(text)[1] + lost


def _template(text: Bundle) -> tuple[str, list[str]]:
    return go_template(text.chat_template, text.tokenizer) if text.chat_template and text.tokenizer else (RAW, [])


def _stops(text: Bundle) -> list[str]:
    return [text.tokenizer.decode([id_]) for id_ in text.stop_ids] if text.tokenizer else []


def _is_quotable(stop: str) -> bool:
    """A Modelfile has no escapes."""
    return bool(stop) and '"""' not in stop and stop.replace("\n", "").isprintable()


def _sampling(settings: Json, is_raw: bool) -> Iterator[tuple[str, float]]:
    """Where the source is silent, transformers' defaults hold: Ollama's would sample, and penalise repeats."""
    stated = {key: value for key, value in settings.items() if type(value) in (int, float)}
    values = DEFAULTS | {"max_new_tokens": RAW_LENGTH if is_raw else None} | stated
    if not settings.get("do_sample"):
        values |= {"temperature": 0, "top_k": None, "top_p": None, "min_p": None}
    return ((name, kind(values[key])) for key, (name, kind) in PARAMETERS.items() if values[key] is not None)
