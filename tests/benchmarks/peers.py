"""Us beside the peers, on the same work."""

import shutil
import subprocess
import sys
from pathlib import Path

import torch
import yaml

from tests.benchmarks.chart import draw
from tests.benchmarks.inputs import XL, first_release, generated, llama_cpp_converter, lora_adapter, peer, published
from tests.benchmarks.measure import GENERATED, OUT, WORK, first_use, measure, ours, print_table, summarised, take_turns
from tests.support.commands import ROOT

BASELINES = Path(__file__).with_name("baselines.py")
NO_SAMPLE = "sample.max_new_tokens=0"
ONLY_CONVERT = (NO_SAMPLE, "verify=false")
HEADER = ["Model", "Program", "Seconds", "Times ours", "Peak MiB"]


def both_uses(*settings):
    return {"convert, first use": first_use(ours(*settings)), "convert": ours(*settings)}


def baseline(name, model, *more):
    return [peer("transformers") / "python", BASELINES, name, published(model).folder, OUT, *more]


def mergekit(model):
    recipe = {"merge_method": "passthrough", "models": [{"model": str(published(model).folder)}]}
    (WORK / "mergekit.yaml").write_text(yaml.safe_dump(recipe))
    return [peer("mergekit") / "mergekit-yaml", WORK / "mergekit.yaml", OUT]


def litgpt(model):
    """It writes into the folder that it reads, so it gets a folder of links."""
    script = 'mkdir "$1" && ln -s "$2"/* "$1" && exec "$3" convert_to_litgpt "$1" --model_name SmolLM2-135M'
    return ["sh", "-c", script, "sh", OUT, published(model).folder, peer("litgpt") / "litgpt"]


def report(title, results):
    rows = (
        [model, name, f"{run.seconds:.2f}", f"{run.seconds / programs['convert'].seconds:.2f}", f"{run.mib:,.0f}"]
        for model, programs in results.items()
        for name, run in programs.items()
    )
    print_table(title, HEADER, rows)


def whole_job(options):
    results = {}
    for model in ("gpt2-small", "gpt2-medium", "gpt2-large"):
        commands = both_uses(f"model={model}") | {
            "transformers: load, save, generate": baseline("load_save_generate", model),
            "the notebook's way": baseline("notebook", model),
        }
        results[model] = take_turns(commands, options.rounds, published(model).folder)
        assert len({run.output for run in results[model].values()}) == 1, "The programs' samples differ."
    report("The default run", results)
    stages = {model: programs["convert"].stages for model, programs in results.items()}
    lines = ([model, *(f"{seconds:.1f}" for seconds in times.values())] for model, times in stages.items())
    print_table("Its stages, in seconds", ["Model", *stages["gpt2-small"]], lines)
    draw(results, WORK / "performance.png")


def conversion(options):
    results = {}
    for model in ("gpt2-small", "gpt2-large", "smollm2-135m-instruct"):
        commands = both_uses(f"model={model}", *ONLY_CONVERT) | {
            "transformers: load, save": baseline("load_save", model),
            "mergekit": mergekit(model),
        }
        commands |= {} if "gpt2" in model else {"litgpt": litgpt(model)}
        results[model] = take_turns(commands, options.rounds, published(model).folder)
    report("Conversion alone", results)


def gguf(options):
    """llama.cpp's converter fails on OpenAI's own files, so both start from our export of them."""
    measure(ours("model=gpt2-large", "target=hf", *ONLY_CONVERT))
    sources = {"gpt2-large": OUT.rename(GENERATED / "export"), "SmolLM2": published("smollm2-135m-instruct").folder}
    results = {}
    for model, source in sources.items():
        for dtype, outtype in (("q8_0", "q8_0"), ("float16", "f16")):
            settings = f"source={source}", "target=gguf", f"dtype={dtype}"
            theirs = [*llama_cpp_converter(), source, "--outtype", outtype, "--outfile", OUT / "model.gguf"]
            commands = both_uses(*settings, *ONLY_CONVERT) | {
                "convert, verified": ours(*settings, NO_SAMPLE),
                "llama.cpp's converter": ["sh", "-c", 'mkdir "$0" && exec "$@"', OUT, *theirs],
            }
            results[f"{model}, {dtype}"] = take_turns(commands, options.rounds, source)
    report("GGUF", results)


def lora(options):
    source = published("gpt2-large").folder
    adapter = lora_adapter(source)
    commands = both_uses("model=gpt2-large", f"adapter={adapter}", "target=hf", *ONLY_CONVERT)
    commands["PEFT: merge, save"] = baseline("merge_save", "gpt2-large", adapter)
    report("Merging a LoRA adapter", {"gpt2-large": take_turns(commands, options.rounds, source)})


def rerun(options):
    """One after the other, since each release keeps the Hub's listing in a place of its own."""
    results, command = {}, ours("model=gpt2-large")
    for name, folder in {"release 0.1.0": first_release(), "convert": ROOT}.items():
        shutil.rmtree(OUT, ignore_errors=True)
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        if name == "convert":
            results["convert, first use"] = summarised([measure(first_use(command), fresh=False)])
        results[name] = summarised([measure(command, fresh=False, cwd=folder) for _ in range(options.rounds)])
    report("An up-to-date rerun", {"gpt2-large": results})


def gpu(options):
    """Needs no network: the weights and the tokenizer are generated, and transformers is the tests' own."""
    if options.device == "cuda" and not torch.cuda.is_available():
        sys.exit("The gpu section needs a CUDA device.")
    source = generated("xl", "gpt2", XL, torch.float32, shard_bytes=2e9, offline=True)
    commands = both_uses(f"source={source}", f"device={options.device}")
    transformers = [sys.executable, BASELINES, "load_save_generate", source, OUT, options.device]
    commands["transformers: load, save, generate"] = transformers
    report(f"device={options.device}", {"gpt2-xl's shapes": take_turns(commands, options.rounds, source)})
