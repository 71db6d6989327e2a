"""Kernels compile while the weights download."""

import threading

import convert
from convert import pipeline
from convert.tensors.quantised.encodings import Quantised
from tests.support.hub import REPO


def test_a_kernel_compiles_before_the_download_ends(hub, monkeypatch):
    is_compiled = threading.Event()
    compile_kernels = Quantised.compile
    download = pipeline.download

    def compile_and_tell(encoding):
        compile_kernels(encoding)
        is_compiled.set()

    def slow_download(*arguments):
        assert is_compiled.wait(120)
        download(*arguments)

    monkeypatch.setattr(Quantised, "compile", compile_and_tell)
    monkeypatch.setattr(pipeline, "download", slow_download)
    assert convert.run(source=f"hf://{REPO}", target="gguf", dtype="q8_0").verification
