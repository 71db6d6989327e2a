"""Every kind of work, on tiny, large and very large inputs. One run each, with its source in the page cache."""

import shutil
import sys

import torch

from tests.benchmarks.inputs import LLAMA3_8B, XL, generated, lora_adapter, published
from tests.benchmarks.measure import GENERATED, OUT, measure, ours, print_table

TINY = {"n_embd": 64, "n_layer": 2, "n_head": 2}
MEDIUM = {"n_embd": 1024, "n_layer": 24, "n_head": 16}
SETTINGS = (
    *("dry_run=true", "dtype=bfloat16", "format=safetensors", "chat_template=alpaca sample.chat=true"),
    *(f"target=gguf dtype={dtype}" for dtype in ("float16", "q4_0", "q6_k", "q4_k_m")),
)
LONG_PROMPT = "sample.prompt=" + "Every effort moves you a little further along the road. " * 90


def cells(run):
    return [f"{run.seconds:.1f}", f"{run.mib:,.0f}"]


def kinds_of_work(name, source, sizes):
    def python(code):
        return [sys.executable, "-c", f"import sys, convert; {code}", source, OUT]

    kept, plain = GENERATED / f"{name}-artifact", f"source={source}"
    make = ["make", "convert", "DEVICE=cpu", f"ARGS=source='{source}' out='{OUT}'"]
    yield "`import torch` alone", measure([sys.executable, "-c", "import torch"])
    measure(ours(plain))  # Warms the caches.
    yield "`convert.run`", measure(python("convert.run(source=sys.argv[1], out=sys.argv[2], device='cpu')"))
    yield "`make convert`", measure(make)
    yield "The command", measure(ours(plain))
    yield "Rerun, up to date", measure(ours(plain), fresh=False)
    yield "`convert.check`", measure([sys.executable, "-m", "convert.check", OUT], fresh=False)
    yield "`convert.inspect`", measure([sys.executable, "-m", "convert.inspect", source], fresh=False)
    yield "`convert.load` (holds the model)", measure(python("convert.load(sys.argv[2])"), fresh=False)
    yield "A new sample of 200 tokens", measure(ours(plain, "sample.max_new_tokens=200"), fresh=False)
    yield "A new sample from 990 tokens", measure(ours(plain, LONG_PROMPT), fresh=False)
    OUT.rename(kept)
    for settings in SETTINGS:
        yield f"`{settings}`", measure(ours(plain, *settings.split()))
    yield "`convert.load` of that GGUF (holds the model)", measure(python("convert.load(sys.argv[2])"), fresh=False)
    quantising = "convert.run(source=sys.argv[1], out=sys.argv[2], device='cpu', target='gguf', dtype='q4_k_m')"
    yield "`convert.run`, to `q4_k_m`", measure(python(quantising))
    yield "`q4_k_m` with 11 kB of `eval_text`", measure(ours(plain, "target=gguf", "dtype=q4_k_m", "eval_text=LICENSE"))
    yield (
        "`convert.diff`, source and artifact",
        measure([sys.executable, "-m", "convert.diff", source, kept], fresh=False),
    )
    yield "LoRA, rank 16", measure(ours(plain, f"adapter={lora_adapter(source)}"))
    yield "DoRA, rank 16", measure(ours(plain, f"adapter={lora_adapter(source, use_dora=True)}"))
    bare = (kept / "model.pth").rename(GENERATED / "bare.pth")
    yield (
        "A bare `model.pth`, with `n_heads=`, to `target=hf`",
        measure(ours(f"source={bare}", f"n_heads={sizes['n_head']}", "target=hf")),
    )
    bare.rename(kept / "model.pth")
    yield "Native to `target=hf`", measure(ours(f"source={kept}", "target=hf"))
    shutil.rmtree(kept)
    for label, options in {
        "Sharded safetensors": {"shard_bytes": 500e6},
        "Sharded `.bin`": {"as_bin": True, "shard_bytes": 500e6},
    }.items():
        folder = generated("kind", "gpt2", sizes, torch.float32, **options)
        yield f"{label} source", measure(ours(f"source={folder}"))
        shutil.rmtree(folder)


def wide(_):
    tiny = dict(kinds_of_work("tiny", generated("tiny", "gpt2", TINY, torch.float32), TINY))
    medium = dict(kinds_of_work("medium", published("gpt2-medium").folder, MEDIUM))
    lines = ([work, *cells(tiny[work]), *cells(medium[work])] for work in medium)
    print_table("Kinds of work", ["Work", "Tiny: seconds", "MiB", "gpt2-medium: seconds", "MiB"], lines)


def scale(_):
    def line(name, source, *settings):
        gigabytes = sum(path.stat().st_size for path in source.iterdir()) / 1e9
        run = measure(ours(f"source={source}", *settings))
        assert run.output, "The sample was skipped."
        return [name, f"{gigabytes:.1f}", f"`{' '.join(settings)}`", *cells(run)]

    def lines():
        source = generated("scale", "gpt2", XL, torch.float32, 2e9)
        yield line("gpt2-xl", source, "dtype=float32")
        shutil.rmtree(source)
        source = generated("scale", "llama", LLAMA3_8B, torch.bfloat16, 2e9)
        yield line("Llama 3 8B", source, "target=gguf", "dtype=q4_k_m")

    print_table("Scale, on generated weights", ["Shapes", "GB", "Settings", "Seconds", "MiB"], lines())
