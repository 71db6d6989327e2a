import gc
import os
import shutil
import threading
import time
from functools import partial
from pathlib import Path

import pytest
import torch
import transformers
import yaml
from huggingface_hub import constants
from hypothesis import HealthCheck, settings

from convert.__main__ import main
from convert.config import compose
from convert.jobs import sweep_task
from convert.mapping import files
from convert.sources.hub_client import limit_timeouts
from tests.support.card import PretendedCard, RealCard
from tests.support.commands import contents
from tests.support.composing import cached_compose
from tests.support.hub import Hub
from tests.support.models import hf_model, save
from tests.support.ollama import serving
from tests.support.quick import Quick

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")
limit_timeouts()  # For the downloads of transformers too.
transformers.logging.disable_progress_bar()
if "PYTEST_XDIST_WORKER" in os.environ:  # Each has a core, and threads that spin would take the others'.
    torch.set_num_threads(1)
    os.environ["OMP_WAIT_POLICY"] = "passive"


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="leave out exhaustive tests, downloads and other programs")


def pytest_configure(config):
    if config.getoption("quick"):
        config.pluginmanager.register(Quick())


def pytest_collection_finish():
    gc.freeze()  # Or every full collection walks all of torch and transformers.


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    (tmp_path / "cwd").mkdir()
    monkeypatch.chdir(tmp_path / "cwd")
    yield
    shutil.rmtree(tmp_path)  # Some tests leave gigabytes.


@pytest.fixture(autouse=True)
def without_repeated_work(request, tmp_path, monkeypatch):
    """Only the tests of configs compose them anew each time, and only those of files and artifacts wait for a disk."""
    subject = request.path.parent.name
    if subject != "config":
        monkeypatch.setattr(compose, "compose", partial(cached_compose, tmp_path))
    if subject not in ("artifact", "files", "formats"):
        monkeypatch.setattr(os, "fsync", lambda _: None)


class InThisProcess:
    """Takes the place of a sweep's worker process."""

    def __init__(self, service):
        self.call = service
        self.close = service.close


@pytest.fixture(autouse=True)
def sweeps_in_this_process(monkeypatch):
    """A worker would import torch anew and miss a test's patches. A command in a process of its own has a real one."""
    monkeypatch.setattr(sweep_task, "Worker", InThisProcess)


@pytest.fixture
def model():
    return hf_model()


@pytest.fixture
def source(model, tmp_path):
    return save(model, tmp_path / "source")


@pytest.fixture
def card(monkeypatch):
    """Within `with card:`, device=cuda works. `card.operations` counts the work that was done there."""
    if torch.cuda.is_available():
        return RealCard()
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    return PretendedCard()


@pytest.fixture
def refused(capsys):
    """Runs the command, which must fail cleanly and change nothing, and gives its message."""

    def run(*arguments):
        before = contents(Path.cwd())
        capsys.readouterr()
        assert main(list(arguments)) == 1
        out, err = capsys.readouterr()
        assert not out
        assert "Traceback" not in err
        assert "Unexpected" not in err
        assert contents(Path.cwd()) == before
        return err.partition("Error: ")[2]

    return run


@pytest.fixture
def edit_table(tmp_path, monkeypatch):
    """Changes a copy of the tables, each time from the original. The edit gets the rules by their stored name."""
    shipped = files.TABLES
    monkeypatch.setattr(files, "TABLES", shutil.copytree(shipped, tmp_path / "mapping"))

    def apply(edit=lambda _: None, table="gpt2", **keys):
        content = yaml.safe_load((shipped / f"{table}.yaml").read_text())
        rules = {next(iter(rule.values())): rule for rule in content["rules"]}
        edit(rules)
        (files.TABLES / f"{table}.yaml").write_text(yaml.safe_dump(content | keys | {"rules": list(rules.values())}))

    return apply


@pytest.fixture
def hub(source, tmp_path, monkeypatch):
    """Serves `source` to the real client, with an empty cache and no waiting between retries."""
    with Hub() as server:
        server.files = contents(source) | {"README.md": b"---\nlicense: mit\n---\n"}
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", server.url + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path / "assets"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setenv("HF_TOKEN", "hf_" + "x" * 34)
        monkeypatch.setattr(time, "sleep", lambda _: None)
        yield server
        server.shutdown()


@pytest.fixture(scope="session")
def ollama(tmp_path_factory):
    if not shutil.which("ollama"):
        pytest.skip("Ollama is not on PATH; conda-forge has it as ollama=*=cpu*")
    with serving(tmp_path_factory.mktemp("ollama")) as server:
        yield server
