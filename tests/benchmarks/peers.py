"""Us beside the peers, and beside the machine's own floors."""

from pathlib import Path

import yaml

from tests.benchmarks.chart import draw
from tests.benchmarks.inputs import peer, published
from tests.benchmarks.measure import OUT, WORK, ours, print_table, take_turns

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
