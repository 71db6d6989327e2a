"""A first sweep from a throttled Hub on loopback, beside its downloads alone."""

import mmap
import sys
import threading
import time
from functools import cache

from convert.sources.source import Source
from convert.text.files import tokenizer_files
from tests.benchmarks.inputs import published
from tests.benchmarks.measure import OUT, first_use, measure, ours, report
from tests.support.hub import REPO, Handler, Hub

MODELS = ("gpt2-small", "gpt2-medium", "gpt2-large")
BYTES_PER_SECOND = 50e6
PIECE_BYTES = 2**20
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


def sweep(_):
    with LargeHub(ThrottledHandler) as hub:
        hub.files = dict(file for model in MODELS for file in mapped_files(model))
        for entry in hub.listing():
            hub.etag(entry["path"])
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        online = ["env", "HF_HUB_OFFLINE=0", f"HF_ENDPOINT={hub.url}", f"HF_HUB_CACHE={OUT / 'cache'}"]
        sources = ",".join(f"hf://{REPO}/tree/main/{model}" for model in MODELS)
        runs = {
            "convert": measure([*online, *first_use(ours("-m", f"source={sources}"))], warm_bytes=8 * 2**30),
            "the downloads alone": measure([*online, sys.executable, "-c", DOWNLOAD], warm_bytes=8 * 2**30),
        }
        hub.shutdown()
    report(f"A first sweep at {BYTES_PER_SECOND / 1e6:.0f} MB/s", {", ".join(MODELS): runs})
