"""A LoRA of a model in its multimodal wrapper, to q4_k_m: us beside PEFT and llama.cpp's programs."""

import json
import math
import random
import shutil

import peft
import torch
import transformers

from convert.formats import gguf
from tests.benchmarks import llama_cpp
from tests.benchmarks.baselines import PROMPT
from tests.benchmarks.inputs import GEMMA_4_LAYERS, llama_cpp_converter, preset_config
from tests.benchmarks.measure import GENERATED, OUT, in_turn, ours, print_table, report, take_turns
from tests.benchmarks.peers import BASELINES, baseline
from tests.support import ollama

BLOCK_VALUES = 4_194_301  # A prime, so that repeating the block repeats no row.
SPREAD = 0.035
QWEN_TOKENS = 248_044  # Without the added ones.
NORMAL = 1  # GGUF's types of tokens.
CONTROL = 3
USER_DEFINED = 4


def llama_cpp_file(name):
    """Return the path of a vocabulary or a chat template in llama.cpp's source."""
    _, converter = llama_cpp_converter()
    return converter.parent / "models" / name


def read_vocabulary(name):
    """Return the tokens with their types, and the merges as pairs."""
    metadata = gguf.read(llama_cpp_file(f"ggml-vocab-{name}.gguf")).config
    types = dict(zip(metadata["tokenizer.ggml.tokens"], metadata["tokenizer.ggml.token_type"], strict=True))
    merges = [tuple(merge.split(" ")) for merge in metadata["tokenizer.ggml.merges"]]
    return types, merges


def add_tokens(tokenizer, types):
    for token, kind in types.items():
        if kind in (CONTROL, USER_DEFINED) and not token.startswith("[PAD"):
            tokenizer.add_tokens(transformers.AddedToken(token, special=kind == CONTROL, normalized=False))


def qwen3_5():
    """Return the config and the tokenizer. llama.cpp has 152,000 tokens of Qwen's, so random merges make the rest."""
    types, merges = read_vocabulary("qwen35")
    tokens = [token for token, kind in types.items() if kind == NORMAL]
    vocabulary = {token: id_ for id_, token in enumerate(tokens)}
    generator = random.Random(0)
    while len(vocabulary) < QWEN_TOKENS:
        left, right = generator.choices(tokens[:10_000], k=2)
        if left + right not in vocabulary:
            vocabulary[left + right] = len(vocabulary)
            merges.append((left, right))
    tokenizer = transformers.Qwen3_5Tokenizer(vocabulary, merges, eos_token="<|im_end|>")
    add_tokens(tokenizer, types | {"<think>": USER_DEFINED, "</think>": USER_DEFINED})
    tokenizer.chat_template = llama_cpp_file("templates/Qwen3.5-4B.jinja").read_text()

    text = preset_config("qwen3.5-0.8b") | {"eos_token_id": tokenizer.eos_token_id}
    vision = {"depth": 12, "hidden_size": 768, "intermediate_size": 3072, "num_heads": 12}
    vision["out_hidden_size"] = text["hidden_size"]
    return transformers.Qwen3_5Config(text_config=text, vision_config=vision, tie_word_embeddings=True), tokenizer


def gemma4():
    """Return the config, with transformers' default towers, and the real tokenizer."""
    types, merges = read_vocabulary("gemma-4")
    vocabulary = {token: id_ for id_, token in enumerate(types)}
    channel = {"soc_token": "<|channel>", "eoc_token": "<channel|>"}
    tokenizer = transformers.GemmaTokenizer(vocabulary, merges, add_bos_token=True, **channel)
    add_tokens(tokenizer, types)
    tokenizer.chat_template = llama_cpp_file("templates/google-gemma-4-31B-it.jinja").read_text()

    text = preset_config("gemma-4-e2b") | GEMMA_4_LAYERS
    text["eos_token_id"] = [tokenizer.eos_token_id, vocabulary["<turn|>"]]
    vision = {"use_clipped_linears": True}
    return transformers.Gemma4Config(text_config=text, vision_config=vision, audio_config={}), tokenizer


# Each with the options of llama.cpp's converter. transformers saves no multi-token head.
MODELS = {"Qwen3.5-0.8B": (qwen3_5, ["--no-mtp"]), "Gemma 4 E2B, 5 layers": (gemma4, [])}


def save_random(path, tensors):
    """Write a bfloat16 safetensors file with these tensors' names and shapes. A matrix repeats one random block."""
    header = {"__metadata__": {"format": "pt"}}
    offset = 0
    for name, tensor in tensors.items():
        end = offset + 2 * tensor.numel()
        header[name] = {"dtype": "BF16", "shape": list(tensor.shape), "data_offsets": [offset, end]}
        offset = end
    content = json.dumps(header).encode()
    content = content.ljust(8 * math.ceil(len(content) / 8))

    torch.manual_seed(0)
    block = torch.empty(BLOCK_VALUES, dtype=torch.bfloat16).uniform_(-SPREAD, SPREAD)
    with path.open("wb") as file:
        file.write(len(content).to_bytes(8, "little") + content)
        for name, tensor in tensors.items():
            values = block.roll(int(torch.randint(BLOCK_VALUES, ())))[: tensor.numel()]
            if name.endswith("k_norm.weight"):  # Gemma 4 has no other scale on its attention scores.
                values = values + 0.1
            elif tensor.ndim < 2 and not name.endswith("bias"):
                values = values + 1
            for start in range(0, tensor.numel(), BLOCK_VALUES):
                file.write(values[: tensor.numel() - start].view(torch.uint8).numpy())


def generate(config, tokenizer):
    """Return the folders of a model and of a rank-16 LoRA on its language model's linear layers."""
    source = GENERATED / "wrapped"
    adapter = GENERATED / "adapter"
    with torch.device("meta"):
        model = transformers.AutoModelForImageTextToText.from_config(config, dtype=torch.bfloat16)
    config.architectures = [type(model).__name__]
    config.save_pretrained(source)
    tokenizer.save_pretrained(source)
    tensors = model.state_dict()
    del tensors["lm_head.weight"]  # It is tied.
    save_random(source / "model.safetensors", tensors)

    modules = model.model.language_model.named_modules()
    linear = {name.rpartition(".")[2] for name, module in modules if isinstance(module, torch.nn.Linear)}
    lora = peft.LoraConfig(r=16, lora_alpha=32, target_modules=rf".*language_model.*\.({'|'.join(sorted(linear))})")
    with torch.device("meta"):
        adapted = peft.get_peft_model(model, lora)
    lora.save_pretrained(adapter)
    save_random(adapter / "adapter_model.safetensors", peft.get_peft_model_state_dict(adapted))
    return source, adapter


def their_steps(source, adapter, converter_options):
    python, converter = llama_cpp_converter()
    f16 = OUT / "f16.gguf"
    quantised = OUT / "q4_k_m.gguf"
    conversion = [OUT, "--outtype", "f16", "--outfile", f16, *converter_options]
    return {
        "PEFT": baseline("merge_save_wrapped", source, adapter),
        "convert_hf_to_gguf.py": [python, BASELINES, "convert_to_gguf", converter, *conversion],
        "llama-quantize": llama_cpp.quantize(f16, "q4_k_m", quantised),
        "llama-completion": llama_cpp.completion(quantised),
    }


def tokens_from_ollama():
    """Return how many tokens Ollama answers with, from our artifact."""
    home = GENERATED / "ollama"
    home.mkdir()
    with ollama.serving(home) as server:
        answer = server.create(OUT).chat([{"role": "user", "content": PROMPT}])
    return answer["eval_count"]


def wrapped(options):
    results = {}
    seconds = {}
    answers = []
    for name, (describe, converter_options) in MODELS.items():
        source, adapter = generate(*describe())
        theirs = their_steps(source, adapter, converter_options)
        command = ours(f"source={source}", f"adapter={adapter}", "target=gguf", "dtype=q4_k_m")
        commands = theirs | {"convert": command}
        runs = take_turns(commands, options.rounds, source, continuing=list(theirs)[1:])
        assert runs["convert"].output, "The sample was skipped."

        results[name] = {use: run for use, run in runs.items() if use not in theirs}
        results[name]["PEFT and llama.cpp"] = in_turn(*(runs[step] for step in theirs))
        seconds[name] = runs["convert"].stages | {step: runs[step].seconds for step in theirs}
        answers.append([name, str(tokens_from_ollama())])
        shutil.rmtree(source)
        shutil.rmtree(adapter)
    report("A LoRA of a wrapped model, to q4_k_m", results)
    steps = next(iter(seconds.values()))
    rows = ([step, *(f"{times[step]:.1f}" for times in seconds.values())] for step in steps)
    print_table("Our stages and their steps, in seconds", ["Step", *seconds], rows)
    print_table("Ollama's answer from our file", ["Shapes", "Tokens"], answers)
