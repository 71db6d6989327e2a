"""The commands of llama.cpp's programs, and the models and texts that both sides start from."""

import os
from pydoc_data.topics import topics

from tests.benchmarks.baselines import NEW_TOKENS, PROMPT
from tests.benchmarks.inputs import llama_cpp_converter, published
from tests.benchmarks.measure import GENERATED, ONLY_CONVERT, OUT, measure, ours

THREADS = len(os.sched_getaffinity(0))
LOGITS = GENERATED / "logits"
MODELS = {
    "gpt2-small": "gpt2-small",
    "gpt2-medium": "gpt2-medium",
    "gpt2-large": "gpt2-large",
    "SmolLM2-135M": "smollm2-135m-instruct",
    "SmolLM2-1.7B": "HuggingFaceTB/SmolLM2-1.7B-Instruct",
}


def source_of(model):
    """llama.cpp's converter fails on OpenAI's own files, so both sides start from our export of a GPT-2."""
    folder = published(MODELS[model]).folder
    if not model.startswith("gpt2"):
        return folder
    measure(ours(f"model={model}", "target=hf", *ONLY_CONVERT))
    return OUT.rename(GENERATED / model)


def unwrapped(text):
    """Return the text with each paragraph on one line."""
    return "\n\n".join(" ".join(paragraph.split()) for paragraph in text.split("\n\n"))


def python_manual(topic):
    """Return a chapter of the language reference, which comes with Python for its help()."""
    return unwrapped(topics[topic])


def converter(source, outtype, file):
    command = [*llama_cpp_converter(), source, "--outtype", outtype, "--outfile", file]
    return ["sh", "-c", 'mkdir -p "$0" && exec "$@"', file.parent, *command]


def quantize(exact, dtype, file, *options):
    return ["llama-quantize", *options, exact, file, dtype, THREADS]


def completion(file):
    sampling = ["-p", PROMPT, "-n", NEW_TOKENS, "--temp", 0, "-no-cnv", "-c", 512, "--no-warmup"]
    return ["llama-completion", "-m", file, *sampling]


def saving_logits(exact, text, window, windows):
    """Return the command that runs the float16 file on a text, and saves its logits for `scoring`."""
    return [*_perplexity(exact, window), "-f", text, "--chunks", windows]


def scoring(file, window):
    return [*_perplexity(file, window), "--kl-divergence"]


def _perplexity(file, window):
    return ["llama-perplexity", "-m", file, "-c", window, "-t", THREADS, "--no-warmup", "--kl-divergence-base", LOGITS]
