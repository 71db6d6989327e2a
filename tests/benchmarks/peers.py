"""Us beside the peers, on the same work."""

import shutil
import sys
from pathlib import Path

import torch
import yaml

from tests.benchmarks import llama_cpp
from tests.benchmarks.chart import draw_default_run
from tests.benchmarks.inputs import (
    FAMILIES,
    XL,
    generated,
    generated_in_parts,
    lora_adapter,
    peer,
    published,
)
from tests.benchmarks.measure import (
    GENERATED,
    NO_SAMPLE,
    ONLY_CONVERT,
    OUT,
    WORK,
    first_use,
    in_turn,
    ours,
    print_table,
    report,
    take_turns,
)

BASELINES = Path(__file__).with_name("baselines.py")
IN_LITGPT = {"smollm2-135m-instruct": "SmolLM2-135M", "Qwen3-0.6B": "Qwen3-0.6B"}


def both_uses(*settings):
    return {"convert, first use": first_use(ours(*settings)), "convert": ours(*settings)}


def baseline(name, source, *more):
    return [peer("transformers") / "python", BASELINES, name, source, OUT, *more]


def mergekit(source):
    recipe = {"merge_method": "passthrough", "models": [{"model": str(source)}]}
    (WORK / "mergekit.yaml").write_text(yaml.safe_dump(recipe))
    return [peer("mergekit") / "mergekit-yaml", WORK / "mergekit.yaml", OUT]


def litgpt(source, name):
    """It writes into the folder that it reads, so it gets a folder of links."""
    script = 'mkdir "$1" && ln -s "$2"/* "$1" && exec "$3" convert_to_litgpt "$1" --model_name "$4"'
    return ["sh", "-c", script, "sh", OUT, source, peer("litgpt") / "litgpt", name]


def whole_job(options):
    results = {}
    for model in ("gpt2-small", "gpt2-medium", "gpt2-large"):
        source = published(model).folder
        commands = both_uses(f"model={model}") | {
            "transformers": baseline("load_save_generate", source),
            "the notebook's way": baseline("notebook", source),
        }
        results[model] = take_turns(commands, options.rounds, source)
        assert len({run.output for run in results[model].values()}) == 1, "The programs' samples differ."
    report("The default run", results)
    stages = {model: programs["convert"].stages for model, programs in results.items()}
    lines = ([model, *(f"{seconds:.1f}" for seconds in times.values())] for model, times in stages.items())
    print_table("Its stages, in seconds", ["Model", *stages["gpt2-small"]], lines)
    draw_default_run(results, WORK / "performance.png")


def conversion(options):
    def beside_peers(name, source, *settings):
        commands = {"convert": ours(*settings, *ONLY_CONVERT), "transformers": baseline("load_save", source)}
        commands |= {"litgpt": litgpt(source, IN_LITGPT[name])} if name in IN_LITGPT else {}
        commands |= {} if name in FAMILIES else {"mergekit": mergekit(source)}
        return take_turns(commands, options.rounds, source)

    results = {}
    for model in ("gpt2-small", "gpt2-large", "smollm2-135m-instruct"):
        results[model] = beside_peers(model, published(model).folder, f"model={model}")
    for name, (family, sizes) in FAMILIES.items():
        source = generated("family", family, sizes, torch.bfloat16)
        results[name] = beside_peers(name, source, f"source={source}", "target=hf")
        shutil.rmtree(source)
    report("Conversion alone", results)


def gguf(options):
    results = {}
    for model in ("SmolLM2-135M", "gpt2-large", "SmolLM2-1.7B"):
        works = beside_llama_cpp(llama_cpp.source_of(model), options.rounds)
        results |= {f"{model}, {work}": runs for work, runs in works.items()}
    report("GGUF", results)


def beside_llama_cpp(source, rounds):
    theirs = {
        "f16": llama_cpp.converter(source, "f16", OUT / "f16.gguf"),
        "quantise": llama_cpp.quantize(OUT / "f16.gguf", "q4_k_m", OUT / "q4_k_m.gguf"),
        "sample q4_k_m": llama_cpp.completion(OUT / "q4_k_m.gguf"),
        "q8_0": llama_cpp.converter(source, "q8_0", OUT / "q8_0.gguf"),
        "sample q8_0": llama_cpp.completion(OUT / "q8_0.gguf"),
    }
    works = {
        "q4_k_m, default run": (["dtype=q4_k_m"], ["f16", "quantise", "sample q4_k_m"]),
        "q4_k_m, alone": (["dtype=q4_k_m", *ONLY_CONVERT], ["f16", "quantise"]),
        "q8_0, default run": (["dtype=q8_0"], ["q8_0", "sample q8_0"]),
        "q8_0, alone": (["dtype=q8_0", *ONLY_CONVERT], ["q8_0"]),
    }
    commands = {work: ours(f"source={source}", "target=gguf", *settings) for work, (settings, _) in works.items()}
    runs = take_turns(commands | theirs, rounds, source, continuing=("quantise", "sample q4_k_m", "sample q8_0"))
    return {
        work: {"convert": runs[work], "llama.cpp": in_turn(*(runs[step] for step in steps))}
        for work, (_, steps) in works.items()
    }


def lora(options):
    source = published("gpt2-large").folder
    adapter = lora_adapter(source)
    commands = both_uses("model=gpt2-large", f"adapter={adapter}", "target=hf", *ONLY_CONVERT)
    commands["PEFT"] = baseline("merge_save", source, adapter)
    report("Merging a LoRA adapter", {"gpt2-large": take_turns(commands, options.rounds, source)})


def distributed(options):
    """Needs no network: the weights and the tokenizer are generated, and transformers is the tests' own."""
    source = generated_in_parts("parts", "gpt2", XL, ranks=8)
    settings = (f"source={source}", "target=hf")
    commands = both_uses(*settings, *ONLY_CONVERT)
    commands["convert, verified"] = ours(*settings, NO_SAMPLE)
    commands["dcp_to_torch and transformers"] = [sys.executable, BASELINES, "join_load_save", source, OUT]
    report(
        "A distributed checkpoint in eight parts", {"gpt2-xl's shapes": take_turns(commands, options.rounds, source)}
    )


def gpu(options):
    """Needs no network: the weights and the tokenizer are generated, and transformers is the tests' own."""
    if options.device == "cuda" and not torch.cuda.is_available():
        sys.exit("The gpu section needs a CUDA device.")
    source = generated("xl", "gpt2", XL, torch.float32, shard_bytes=2e9, offline=True)
    text = GENERATED / "text.txt"
    text.write_text(llama_cpp.python_manual("specialnames")[:8192])  # This tokenizer has a token for each byte.
    four_bit = ["target=gguf", "dtype=q4_k_m"]
    works = {
        "The default run": [],
        "`q4_k_m`": four_bit,
        "`q4_k_m`, scored on 8,192 tokens": [*four_bit, f"eval_text={text}"],
        "`q4_k_m`, calibrated": [*four_bit, f"calibration={text}"],
    }
    results = {}
    for work, settings in works.items():
        commands = {
            "convert": ours(f"source={source}", f"device={options.device}", *settings),
            "convert, on the CPU": ours(f"source={source}", *settings),
        }
        if not settings:
            commands["transformers"] = [sys.executable, BASELINES, "load_save_generate", source, OUT, options.device]
        results[work] = take_turns(commands, options.rounds, source)
    report(f"gpt2-xl's shapes, with device={options.device}", results)
