"""Sweeps: over models that have yet to download, over dtypes, and over a training run's checkpoints."""

import mmap
import sys
import threading
import time
from functools import cache

from tokenizers import Tokenizer

from convert.sources.source import Source
from convert.text.files import tokenizer_files
from tests.benchmarks import llama_cpp
from tests.benchmarks.inputs import published
from tests.benchmarks.measure import (
    GENERATED,
    NO_SAMPLE,
    OUT,
    first_use,
    in_turn,
    measure,
    ours,
    print_table,
    report,
    take_turns,
)
from tests.support.hub import REPO, Handler, Hub
from tests.support.models import hf_model, save

MODELS = ("gpt2-small", "gpt2-medium", "gpt2-large")
BYTES_PER_SECOND = 100e6
PIECE_BYTES = 2**20
DTYPES = ("q4_k_m", "q6_k", "q8_0")
WINDOW = 256
WINDOWS = 8
LAUNCHERS = {"In turn": [], "joblib, two at a time": ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"]}
DOWNLOAD = f"import huggingface_hub; huggingface_hub.snapshot_download({REPO!r}, max_workers=1)"


class ThrottledHandler(Handler):
    def send_body(self, body):
        started = time.perf_counter()
        for start in range(0, len(body), PIECE_BYTES):
            time.sleep(max(0, started + start / BYTES_PER_SECOND - time.perf_counter()))
            self.wfile.write(body[start : start + PIECE_BYTES])


class LargeHub(Hub):
    """Hashes each file once."""

    commit = "0" * 40
    etag = cache(Hub.etag)
    listing = cache(lambda hub: list(Hub.listing(hub)))


def mapped_files(model):
    repo = published(model)
    for name in (*Source(repo).files(), *tokenizer_files(repo)):
        with (repo.folder / name).open("rb") as file:
            yield f"{model}/{name}", mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def first_sweep(_):
    """A throttled Hub on loopback serves the models."""
    with LargeHub(ThrottledHandler) as hub:
        hub.files = dict(file for model in MODELS for file in mapped_files(model))
        for entry in hub.listing():
            hub.etag(entry["path"])
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        online = ["env", "HF_HUB_OFFLINE=0", f"HF_ENDPOINT={hub.url}", f"HF_HUB_CACHE={OUT / 'cache'}"]
        online.append("HF_HUB_ETAG_TIMEOUT=30")  # The client alone fails on a timeout that stands for never.
        sources = ",".join(f"hf://{REPO}/tree/main/{model}" for model in MODELS)
        runs = {
            "convert": measure([*online, *first_use(ours("-m", f"source={sources}"))], warm_bytes=8 * 2**30),
            "the downloads alone": measure([*online, sys.executable, "-c", DOWNLOAD], warm_bytes=8 * 2**30),
        }
        hub.shutdown()
    report(f"A first sweep at {BYTES_PER_SECOND / 1e6:.0f} MB/s", {", ".join(MODELS): runs})


def dtypes(options):
    """Both sides run the same tokens. We score them all, and llama-perplexity the second half of each window."""
    source = llama_cpp.source_of("gpt2-medium")
    tokenizer = Tokenizer.from_file(str(source / "tokenizer.json"))
    ids = tokenizer.encode(llama_cpp.python_manual("compound")).ids
    text = GENERATED / "scored.txt"
    text.write_text(tokenizer.decode(ids[: WINDOW * WINDOWS]))

    exact = OUT / "f16.gguf"
    theirs = {
        "f16": llama_cpp.converter(source, "f16", exact),
        "logits": llama_cpp.saving_logits(exact, text, WINDOW, WINDOWS),
    }
    for dtype in DTYPES:
        theirs[f"quantise {dtype}"] = llama_cpp.quantize(exact, dtype, OUT / f"{dtype}.gguf")
        theirs[f"score {dtype}"] = llama_cpp.scoring(OUT / f"{dtype}.gguf", WINDOW)
    sweep = ours(f"source={source}", "target=gguf", f"dtype={','.join(DTYPES)}", f"eval_text={text}", NO_SAMPLE, "-m")
    runs = take_turns({"convert": sweep} | theirs, options.rounds, source, continuing=list(theirs)[1:])
    both = {"convert": runs["convert"], "llama.cpp": in_turn(*(runs[step] for step in theirs))}
    report(f"Three dtypes, each scored on {WINDOW * WINDOWS:,} tokens", {"gpt2-medium": both})


def checkpoints(_):
    rows = []
    for count in (20, 200):
        run = GENERATED / f"run-{count}"
        model = hf_model()
        for step in range(count):
            model.transformer.ln_f.bias.data += 0.01
            save(model, run / f"checkpoint-{step}")
        for launcher, settings in LAUNCHERS.items():
            command = ours(f"source={run}/checkpoint-*", NO_SAMPLE, *settings, "-m")
            first = measure(command)
            again = measure(command, fresh=False)
            rows.append([str(count), launcher, f"{first.seconds:.1f}", f"{again.seconds:.1f}"])
    print_table("Tiny checkpoints, in seconds", ["Checkpoints", "Jobs run", "All are new", "All are up to date"], rows)
