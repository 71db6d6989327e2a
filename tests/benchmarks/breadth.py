"""Every kind of work, on tiny, large and very large inputs. One run each, with its source in the page cache."""

import shutil
import sys

import torch

from tests.benchmarks.inputs import LLAMA3_8B, generated, published
from tests.benchmarks.measure import OUT, WORK, measure, ours, print_table

TINY = {"n_embd": 64, "n_layer": 2, "n_head": 2}
LARGE = {"n_embd": 1280, "n_layer": 36, "n_head": 20}
XL = {"n_embd": 1600, "n_layer": 48, "n_head": 25}
LONG_PROMPT = "sample.prompt=" + "Every effort moves you a little further along the road. " * 90


def cells(run):
    return [f"{run.seconds:.1f}", f"{run.mib:,.0f}"]


def kinds_of_work(name, source, sizes):
    def python(code):
        return [sys.executable, "-c", f"import sys, convert; {code}", source, OUT]

    kept, plain = WORK / "generated" / f"{name}-artifact", f"source={source}"
    make = ["make", "convert", "DEVICE=cpu", f"ARGS=source='{source}' out='{OUT}'"]
    measure(ours(plain))  # Warms the caches.
    yield "`convert.run`", measure(python("convert.run(source=sys.argv[1], out=sys.argv[2], device='cpu')"))
    yield "`make convert`", measure(make)
    yield "The command", measure(ours(plain))
    yield "Rerun, up to date", measure(ours(plain), fresh=False)
    yield "`convert.check`", measure([sys.executable, "-m", "convert.check", OUT], fresh=False)
    yield "`convert.load` (holds the model)", measure(python("convert.load(sys.argv[2])"), fresh=False)
    yield "A new sample of 200 tokens", measure(ours(plain, "sample.max_new_tokens=200"), fresh=False)
    yield "A new sample from 990 tokens", measure(ours(plain, LONG_PROMPT), fresh=False)
    OUT.rename(kept)
    for setting in ("dry_run=true", "dtype=bfloat16", "dtype=float16", "format=safetensors", "target=native-kv"):
        yield f"`{setting}`", measure(ours(plain, setting))
    yield "Native to `target=hf`", measure(ours(f"source={kept}", "target=hf"))
    yield "Native to native, bfloat16", measure(ours(f"source={kept}", "dtype=bfloat16"))
    shutil.rmtree(kept)
    for label, options in {
        "Sharded safetensors": {"shard_bytes": 500e6},
        "Zip `.bin`": {"as_bin": True},
        "Sharded `.bin`": {"as_bin": True, "shard_bytes": 500e6},
    }.items():
        folder = generated("kind", "gpt2", sizes, torch.float32, **options)
        yield f"{label} source", measure(ours(f"source={folder}"))
        shutil.rmtree(folder)


def wide(_):
    tiny = dict(kinds_of_work("tiny", generated("tiny", "gpt2", TINY, torch.float32), TINY))
    large = dict(kinds_of_work("large", published("gpt2-large").folder, LARGE))
    lines = ([work, *cells(tiny[work]), *cells(large[work])] for work in large)
    print_table("Kinds of work", ["Work", "Tiny: seconds", "MiB", "gpt2-large: seconds", "MiB"], lines)


def scale(_):
    def llama(layers):
        return "llama", LLAMA3_8B | {"num_hidden_layers": layers}, torch.bfloat16, 2e9

    def lines():
        for name, shape, variants in [
            ("gpt2-xl", ("gpt2", XL, torch.float32), [[f"dtype={d}"] for d in ("float32", "bfloat16", "float16")]),
            *((f"Llama 3 8B, {n} of 32 layers", llama(n), [["sample.max_new_tokens=0"]]) for n in (8, 16)),
            ("Llama 3 8B", llama(32), [["sample.max_new_tokens=0"], ["dtype=source"]]),
        ]:
            shutil.rmtree(OUT, ignore_errors=True)
            folder = generated("scale", *shape)
            gigabytes = sum(path.stat().st_size for path in folder.iterdir()) / 1e9
            for settings in variants:
                run = measure(ours(f"source={folder}", *settings))
                assert run.output or "sample" not in run.stages, "The sample was skipped."
                yield [name, f"{gigabytes:.1f}", f"`{settings[0]}`", *cells(run), f"{run.seconds / gigabytes:.1f}"]
            shutil.rmtree(folder)

    print_table("Scale, on generated weights", ["Shapes", "GB", "Setting", "Seconds", "MiB", "Seconds a GB"], lines())
