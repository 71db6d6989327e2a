"""Generate text from the emitted files."""

from collections.abc import Sequence
from dataclasses import asdict

import torch

from convert.config.settings import Sampling
from convert.console.progress import Advance
from convert.console.text import say
from convert.errors import is_out_of_memory
from convert.files.disk import Json
from convert.layouts.layout import Layout
from convert.model.aside import Cores
from convert.model.decoder import Decoder
from convert.model.devices import CPU
from convert.model.generation import generate
from convert.model.kernels import full_precision
from convert.model.streamed import for_inference
from convert.model.weights import Model
from convert.stages.emit import Written
from convert.stages.pad import padding_token
from convert.targets import read_tokenizer
from convert.text.files import NoTokenizer
from convert.text.tokenizer.reader import Tokenizer


def sample(
    layout: Layout,
    model: Model,
    written: Written,
    sampling: Sampling,
    device: torch.device,
    advance: Advance,
    cores: Cores,
) -> Json:
    """The settings with the text, or with the reason why there is none."""
    try:
        tokenizer = read_tokenizer(layout, written.repo, written.stored.config)
        prompt = _prompt_ids(tokenizer, sampling, model.spec.vocab_size)
        if model.spec.labels and model.spec.pad_to is None:
            return {"settings": asdict(sampling), "text": None, "skipped": "a classifier's needs pad_to="}
        if length := model.spec.pad_to:
            prompt = (prompt + [tokenizer.special[padding_token(tokenizer)]] * length)[:length]
    except NoTokenizer as reason:
        return {"settings": asdict(sampling), "text": None, "skipped": str(reason)}

    def text_on(device: torch.device) -> str:
        with for_inference(model, device, cores) as module:
            if model.spec.labels:
                return _classes(module, prompt[: model.spec.context_length], model.spec.labels, device)
            new = generate(module, prompt, sampling, tokenizer.size, tokenizer.stop_ids, device, advance)
        # Decoded together, because a token's spelling can depend on the one before it.
        continuation = tokenizer.decode(prompt + new)[len(tokenizer.decode(prompt)) :]
        return continuation if sampling.chat else sampling.prompt + continuation

    try:
        text = text_on(device)
    except RuntimeError as error:
        if device == CPU or not is_out_of_memory(error):
            raise
        say(f"The model does not fit in the memory of {device}, so the sample runs on the CPU.")
        text = text_on(CPU)
    return {"settings": asdict(sampling), "text": text}


def _classes(model: Decoder, prompt: list[int], labels: Sequence[str], device: torch.device) -> str:
    with full_precision(device):
        chances = model(torch.tensor([prompt], device=device), only_last=True)[0, 0].float().softmax(0).tolist()
    return "\n".join(f"{label}: {chance:.4f}" for label, chance in zip(labels, chances, strict=True))


def _prompt_ids(tokenizer: Tokenizer, sampling: Sampling, vocab_size: int) -> list[int]:
    ids = (tokenizer.render_chat if sampling.chat else tokenizer.encode)(sampling.prompt) or tokenizer.start_ids
    if not ids:
        raise NoTokenizer("the prompt is empty and the tokenizer has no start token")
    if max(ids) >= vocab_size:
        raise NoTokenizer(f"the tokenizer gives the id {max(ids)}, past the model's {vocab_size} tokens")
    return ids
