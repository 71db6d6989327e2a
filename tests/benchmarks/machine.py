"""How fast this machine does the four things that bound our times."""

import hashlib
import os
import time

import torch

from convert.formats.sink import create
from convert.model.kernels import linear
from tests.benchmarks.measure import GENERATED, print_table

WIDTH = 2048
HEIGHT = 2**17  # A matrix of 1 GiB.
TOKENS = 120


def least_seconds(work):
    times = []
    for _ in range(3):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)


def machine(_):
    matrix = torch.rand(HEIGHT, WIDTH)
    content = matrix.view(torch.uint8).flatten().numpy().data
    path = GENERATED / "written"

    def write():
        path.unlink(missing_ok=True)
        with create(path, is_read_back=True, begin_sync=lambda _: None) as sink:
            sink.write(content)
            sink.finish()
        os.sync()

    def multiply(tokens):
        for block in matrix.split(WIDTH):
            linear(torch.ones(tokens, WIDTH), block)

    gigabytes = matrix.nbytes / 1e9
    gigaflop = 2 * TOKENS * matrix.numel() / 1e9
    rows = [
        ["sha256 of one file", f"{gigabytes / least_seconds(lambda: hashlib.sha256(content)):.1f} GB/s"],
        ["Writing and syncing a file", f"{gigabytes / least_seconds(write):.1f} GB/s"],
        ["Multiplying one token by float32 weights", f"{gigabytes / least_seconds(lambda: multiply(1)):.0f} GB/s"],
        [f"Multiplying {TOKENS} tokens by them", f"{gigaflop / least_seconds(lambda: multiply(TOKENS)):.0f} GFLOP/s"],
    ]
    print_table("The machine", ["Work", "Rate"], rows)
