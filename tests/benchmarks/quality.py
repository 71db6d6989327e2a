"""Our quantised files beside llama-quantize's, with and without calibration. llama-perplexity is the judge."""

import re
import subprocess
from typing import NamedTuple

import torch

from tests.benchmarks import llama_cpp
from tests.benchmarks.chart import draw_quality
from tests.benchmarks.inputs import LLAMA3_8B, generated
from tests.benchmarks.llama_cpp import THREADS, python_manual, unwrapped
from tests.benchmarks.measure import GENERATED, ONLY_CONVERT, OUT, WORK, in_turn, measure, ours, print_table, report
from tests.support.commands import ROOT

K_QUANTS = ("q3_k_m", "q4_k_m", "q5_k_m", "q6_k")
MODELS = ("gpt2-small", "SmolLM2-135M")
WINDOW = 512
CALIBRATION_WINDOWS = 16  # The 8,192 tokens that we take.
JUDGED_WINDOWS = 4  # llama-perplexity scores the second half of each.
CALIBRATION = GENERATED / "calibration.txt"
EXACT = GENERATED / "f16.gguf"
IMATRIX = GENERATED / "imatrix.gguf"


class Judged(NamedTuple):
    dtype: str
    maker: str
    megabytes: float
    kl: float  # On other text of the calibration's kind.
    kl_elsewhere: float | None


def write_calibration():
    CALIBRATION.write_text(python_manual("specialnames"))


def quality(_):
    write_calibration()
    times = {}
    judged = {}
    for model in MODELS:
        files, runs = quantised_files(llama_cpp.source_of(model))
        times[model] = runs["q4_k_m"]
        judged[model] = list(judge(files))
    report("Calibrating, to q4_k_m", times)
    for model, results in judged.items():
        rows = [_row(result) for result in results]
        print_table(f"KL of {model}", ["Type", "Made by", "MB", "Python's manual", "The Apache licence"], rows)
    draw_quality(judged, WORK / "quality.png")


def _row(result):
    elsewhere = "-" if result.kl_elsewhere is None else f"{result.kl_elsewhere:.2g}"
    return [result.dtype, result.maker, f"{result.megabytes:.1f}", f"{result.kl:.2g}", elsewhere]


def quantised_files(source):
    """Return the files by their dtype and maker, and each dtype's calibrated runs."""
    converting = measure(llama_cpp.converter(source, "f16", EXACT))
    window = ["-c", WINDOW, "-t", THREADS, "--chunks", CALIBRATION_WINDOWS]
    weighing = measure(["llama-imatrix", "-m", EXACT, "-f", CALIBRATION, "-o", IMATRIX, "--no-ppl", *window])
    files = {}
    runs = {}
    for dtype in K_QUANTS:
        makers = ("llama.cpp", "convert", "llama.cpp, imatrix", "convert, calibrated")
        paths = {maker: GENERATED / f"{dtype} {maker}.gguf" for maker in makers}
        settings = (f"source={source}", "target=gguf", f"dtype={dtype}")
        measure(llama_cpp.quantize(EXACT, dtype, paths["llama.cpp"]))
        measure(ours(*settings, *ONLY_CONVERT))
        (OUT / "model.gguf").rename(paths["convert"])
        quantising = measure(llama_cpp.quantize(EXACT, dtype, paths["llama.cpp, imatrix"], "--imatrix", IMATRIX))
        calibrating = measure(ours(*settings, f"calibration={CALIBRATION}"))
        (OUT / "model.gguf").rename(paths["convert, calibrated"])
        runs[dtype] = {"convert": calibrating, "llama.cpp": in_turn(converting, weighing, quantising)}
        files |= {(dtype, maker): path for maker, path in paths.items()}
    return files, runs


def judge(files):
    """Yield each file's size and KL. The q4_k_m files are also judged on a text unlike the calibration's."""
    four_bit = [path for (dtype, _), path in files.items() if dtype == "q4_k_m"]
    alike = divergences(files.values(), python_manual("compound"))
    elsewhere = divergences(four_bit, unwrapped((ROOT / "LICENSE").read_text()))
    for (dtype, maker), path in files.items():
        yield Judged(dtype, maker, path.stat().st_size / 1e6, alike[path], elsewhere.get(path))


def divergences(files, text):
    """Return each file's KL from the float16 one."""

    def log_of(command):
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True, errors="replace", check=True)
        return done.stdout + done.stderr

    path = GENERATED / "judged.txt"
    path.write_text(text)
    log_of(llama_cpp.saving_logits(EXACT, path, WINDOW, JUDGED_WINDOWS))
    logs = {file: log_of(llama_cpp.scoring(file, WINDOW)) for file in files}
    return {file: float(re.search(r"Mean +KLD: +([\d.]+)", log)[1]) for file, log in logs.items()}


def calibration_memory(_):
    write_calibration()
    source = generated("layers", "llama", LLAMA3_8B | {"num_hidden_layers": 1}, torch.bfloat16, 2e9)
    run = measure(ours(f"source={source}", "target=gguf", "dtype=q4_k_m", f"calibration={CALIBRATION}"))
    row = ["Llama 3 8B, 1 layer", f"{run.seconds:.0f}", f"{run.mib:,.0f}"]
    print_table("Calibrating a wide model", ["Shapes", "Seconds", "MiB"], [row])
