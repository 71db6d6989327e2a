"""Us beside the peers, and beside the machine's own floors."""

import shutil
import statistics
import sys
import time
from pathlib import Path

import torch
import yaml

from convert.config.compose import compose
from convert.loading import load_model
from convert.sources.local import LocalRepo
from convert.stages.sample import generate
from tests.benchmarks.chart import draw
from tests.benchmarks.inputs import peer, published
from tests.benchmarks.measure import OUT, WORK, measure, ours, print_table, take_turns

BASELINES = Path(__file__).with_name("baselines.py")
ONLY_CONVERT = ("sample.max_new_tokens=0", "verify=false")
HEADER = ["Model", "Program", "Seconds", "Times ours", "Peak MiB"]


def baseline(name, model):
    return [peer("transformers") / "python", BASELINES, name, published(model).folder, OUT]


def mergekit(model):
    recipe = {"merge_method": "passthrough", "models": [{"model": str(published(model).folder)}]}
    (WORK / "mergekit.yaml").write_text(yaml.safe_dump(recipe))
    return [peer("mergekit") / "mergekit-yaml", WORK / "mergekit.yaml", OUT]


def litgpt(model):
    """It writes into the folder that it reads, so it gets a folder of links."""
    script = 'mkdir "$1" && ln -s "$2"/* "$1" && exec "$3" convert_to_litgpt "$1" --model_name SmolLM2-135M'
    return ["sh", "-c", script, "sh", OUT, published(model).folder, peer("litgpt") / "litgpt"]


def rows(results):
    for model, programs in results.items():
        for name, run in programs.items():
            yield [
                model,
                name,
                f"{run.seconds:.1f}",
                f"{run.seconds / programs['convert'].seconds:.2f}",
                f"{run.mib:,.0f}",
            ]


def whole_job(rounds):
    results = {}
    for model in ("gpt2-small", "gpt2-medium", "gpt2-large"):
        commands = {
            "convert": ours(f"model={model}"),
            "transformers: load, save, generate": baseline("load_save_generate", model),
            "the notebook's way": baseline("notebook", model),
        }
        results[model] = take_turns(commands, rounds)
        assert len({run.output for run in results[model].values()}) == 1, "The programs' samples differ."
    print_table("The default run", HEADER, rows(results))
    stages = {model: programs["convert"].stages for model, programs in results.items()}
    lines = ([model, *(f"{seconds:.1f}" for seconds in times.values())] for model, times in stages.items())
    print_table("Its stages, in seconds", ["Model", *stages["gpt2-small"]], lines)
    draw(results, WORK / "performance.png")


def conversion(rounds):
    results = {}
    for model in ("gpt2-small", "gpt2-large", "smollm2-135m-instruct"):
        commands = {
            "convert": ours(f"model={model}", *ONLY_CONVERT),
            "transformers: load, save": baseline("load_save", model),
            "mergekit": mergekit(model),
        }
        results[model] = take_turns(commands | ({} if "gpt2" in model else {"litgpt": litgpt(model)}), rounds)
    print_table("Conversion alone", HEADER, rows(results))


def floors(rounds):
    commands = {
        "emit": ours("model=gpt2-large", *ONLY_CONVERT),
        "copy": baseline("plain_copy", "gpt2-large"),
        "import": [sys.executable, "-c", "import gc, os; gc.disable(); import torch; os._exit(0)"],
    }
    runs = take_turns(commands, rounds)
    emit, copy = runs["emit"].stages["emit"] + runs["emit"].stages["checksums"], runs["copy"].stages["copy"]
    lines = [
        [
            "Emit and checksums, gpt2-large",
            f"{emit:.1f} s",
            f"copy, both hashes, sync: {copy:.1f} s",
            f"{emit / copy:.2f}",
        ],
        ["Importing torch", "", f"{runs['import'].seconds:.1f} s", ""],
        *(decoding(*settings, rounds=rounds) for settings in DECODED),
    ]
    print_table("Floors", ["Work", "Ours", "Floor", "Ratio"], lines)


DECODED = [("gpt2-small", "float32"), ("gpt2-large", "float32"), ("gpt2-large", "bfloat16")]


def decoding(name, dtype, rounds):
    """Weights read a second, against summing the same mapped weights on all cores."""
    measure(ours(f"model={name}", f"dtype={dtype}", *ONLY_CONVERT))
    model, sampling = load_model(LocalRepo(OUT), torch.device("cpu"), mapped=True), compose([]).sample
    weights = [tensor.detach() for tensor in model.parameters()]
    size, passes = sum(tensor.nbytes for tensor in weights), []
    model.register_forward_hook(lambda *_: passes.append(time.perf_counter()))
    decode, read = [], []
    for _ in range(1 + rounds):
        passes.clear()
        generate(model, [6109, 3626, 6100], sampling, 50257, [])
        decode.append(size * (len(passes) - 1) / (passes[-1] - passes[0]) / 1e9)
        started = time.perf_counter()
        for tensor in weights * 10:
            tensor.view(torch.float32).sum()
        read.append(10 * size / (time.perf_counter() - started) / 1e9)
    shutil.rmtree(OUT)
    decode, read = statistics.median(decode[1:]), statistics.median(read[1:])
    return [
        f"Decoding, {name}, {dtype}",
        f"{decode:.0f} GB/s",
        f"memory reads: {read:.0f} GB/s",
        f"{decode / read:.2f}",
    ]
