"""Generate text from the emitted files."""

from collections.abc import Sequence
from dataclasses import asdict

import torch

from convert.config.settings import Sampling
from convert.console.progress import Advance
from convert.console.text import say
from convert.errors import is_out_of_memory
from convert.families.architecture import Model
from convert.files.jsonfile import Json
from convert.inference.decoder import Decoder
from convert.inference.devices import CPU
from convert.inference.generation import MOST_GUESSES, generate
from convert.inference.kernels import full_precision
from convert.inference.streamed import for_inference
from convert.sources.repo import Repo
from convert.stages.recognise import Checkpoint
from convert.tensors.lazy import common_dtype
from convert.text.tokenizer import NoTokenizer, Tokenizer


def sample(
    checkpoint: Checkpoint, model: Model, artifact: Repo, sampling: Sampling, device: torch.device, advance: Advance
) -> Json:
    """The settings with the text, or with the reason why there is none."""
    try:
        tokenizer = checkpoint.tokenizer(artifact)
        prompt = _prompt_ids(tokenizer, sampling, model.spec.vocab_size)
    except NoTokenizer as reason:
        return {"settings": asdict(sampling), "text": None, "skipped": str(reason)}

    # In a narrower dtype, several rows at once round differently enough to change the text.
    guesses = MOST_GUESSES if sampling.temperature == 0 and common_dtype(model.tensors.values()) == torch.float32 else 0

    def text_on(device: torch.device) -> str:
        with for_inference(model.module(model.spec), model.tensors, device) as module:
            if model.spec.labels:
                return _classes(module, prompt[: model.spec.context_length], model.spec.labels, device)
            new = generate(module, prompt, sampling, tokenizer.size, tokenizer.stop_ids, device, advance, guesses)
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
        chances = model(torch.tensor([prompt], device=device), last=1)[0, 0].float().softmax(0).tolist()
    return "\n".join(f"{label}: {chance:.4f}" for label, chance in zip(labels, chances, strict=True))


def _prompt_ids(tokenizer: Tokenizer, sampling: Sampling, vocab_size: int) -> list[int]:
    ids = (tokenizer.render_chat if sampling.chat else tokenizer.encode)(sampling.prompt) or tokenizer.start_ids
    if not ids:
        raise NoTokenizer("the prompt is empty and the tokenizer has no start token")
    if max(ids) >= vocab_size:
        raise NoTokenizer(f"the tokenizer gives the id {max(ids)}, past the model's {vocab_size} tokens")
    return ids
