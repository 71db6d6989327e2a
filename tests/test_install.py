"""Installed outside the checkout, the package runs the main job."""

import json
import re
import shutil
import subprocess
import sysconfig
import venv
import zipfile
from importlib.metadata import distribution
from pathlib import Path

import pytest
import torch
from packaging.requirements import Requirement
from safetensors.torch import load_file, save_file

import convert
from tests.support.commands import NOTEBOOK_SAMPLE, ROOT, imported, python
from tests.support.hub import REPO
from tests.support.models import hf_model, save
from tests.support.vocabularies import ROOM, ROUTES

SHIPPED = ("conf", "convert", "pyproject.toml", "README.md", "LICENSE", ".gitignore")


@pytest.fixture
def checkout(tmp_path):
    folder = tmp_path / "checkout"
    folder.mkdir()
    for name in SHIPPED:
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, folder / name)
    return folder


def wheel(checkout):
    built = python("-m", "build", checkout)
    assert built.returncode == 0, built.stderr
    (path,) = (checkout / "dist").glob("*.whl")
    return path


def requirements(wheel):
    """What pyproject.toml asks for on this platform, without extras."""
    with zipfile.ZipFile(wheel) as archive:
        metadata = archive.read(next(name for name in archive.namelist() if name.endswith("METADATA"))).decode()
    listed = [Requirement(line.partition(":")[2]) for line in metadata.splitlines() if line.startswith("Requires-Dist")]
    return [needed for needed in listed if not needed.marker or needed.marker.evaluate({"extra": ""})]


def environment_with_torch(folder):
    """An empty environment but for a link to this one's torch, which takes minutes to install."""
    venv.create(folder, symlinks=True)
    site, torch = Path(sysconfig.get_path("purelib", vars={"base": folder})), distribution("torch")
    for name in {file.parts[0] for file in torch.files} - {".."}:
        (site / name).symlink_to(torch.locate_file(name))
    return folder / "bin" / "python"


def git_url(checkout):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "."], [*identity, "commit", "-m", "all"]):
        subprocess.run(["git", *command], cwd=checkout, check=True, capture_output=True)
    return f"git+{checkout.as_uri()}"


CONVERT_EACH = "import convert, sys; print([convert.run(source=s, target='hf').sample for s in sys.argv[1:]])"


def test_the_wheel_works_with_the_newest_libraries_that_it_allows(checkout, tmp_path, request, monkeypatch):
    package, fresh = wheel(checkout), environment_with_torch(tmp_path / "fresh")
    assert "transformers" not in [needed.name for needed in requirements(package)]
    alone = {"PYTHONPATH": ""}
    installed = python("-m", "pip", "--python", fresh, "install", "--no-compile", package, env=alone)
    assert installed.returncode == 0, installed.stderr
    shutil.rmtree(checkout)

    def run(*arguments):
        done = subprocess.run([fresh, "-I", *arguments], capture_output=True, text=True, timeout=600)
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert run("-m", "convert") == NOTEBOOK_SAMPLE + "\n"
    sources = [save(hf_model("llama", vocab_size=ROOM), tmp_path / route.__name__, tokenizer=False) for route in ROUTES]
    for route, source in zip(ROUTES, sources, strict=True):
        route(source)
    expected = [convert.run(source=source).sample for source in sources]
    assert all(expected)
    assert run("-c", CONVERT_EACH, *sources) == f"{expected}\n"
    wide = save(hf_model("llama", hidden_size=256, num_hidden_layers=1), tmp_path / "wide")
    quantised = convert.run(source=wide, target="gguf", dtype="q4_k_m")
    outcome = json.loads(run("-m", "convert", f"source={wide}", "target=gguf", "dtype=q4_k_m", "out=q", "--json"))
    assert outcome["files"]["model.gguf"] == quantised.files["model.gguf"]
    (sources[0] / "chat_template.jinja").write_text("{{ messages[0].content }}")
    chat = "import convert, sys; print(convert.load(sys.argv[1])[1].render_chat('Every'))"
    assert run("-c", chat, sources[0]) == f"{convert.load(sources[0])[1].encode('Every')}\n"

    # The preset above may have come from the cache, without the Hub's client.
    hub = request.getfixturevalue("hub")
    monkeypatch.setenv("HF_ENDPOINT", hub.url)
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
    run("-m", "convert", f"source={REPO}")
    assert "model.safetensors" in hub.downloads()


def test_a_copy_installed_from_git_runs_the_main_job(checkout, tmp_path):
    site = tmp_path / "site"
    installed = python("-m", "pip", "install", "--no-deps", "--target", site, git_url(checkout))
    assert installed.returncode == 0, installed.stderr
    shutil.rmtree(checkout)
    env = {"PYTHONPATH": str(site)}
    assert (
        python("-c", "from convert.config.search import CONF; print(CONF)", env=env).stdout == f"{site}/convert/conf\n"
    )
    done = python("-m", "convert", env=env)
    assert done.stdout == NOTEBOOK_SAMPLE + "\n", done.stderr


def test_the_documented_nightly_batch_runs_from_a_wheel(checkout, tmp_path, source, request):
    site = tmp_path / "site"
    installed = python("-m", "pip", "install", "--no-deps", "--target", site, wheel(checkout))
    assert installed.returncode == 0, installed.stderr
    shutil.rmtree(checkout)
    page = (ROOT / "docs" / "batches.md").read_text()
    for name, text in re.findall(r"`(mine/\S+)`\n```yaml\n(.*?)```", page, re.DOTALL):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text.replace("distilbert/distilgpt2", REPO))
    weights = shutil.copytree(source, Path("runs/latest")) / "model.safetensors"
    save_file(load_file(source / weights.name) | {"ema_decay": torch.ones(1)}, weights)
    hub = request.getfixturevalue("hub")
    env = {"PYTHONPATH": str(site), "HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path / "hf"), "HF_HUB_OFFLINE": "0"}
    env["HF_HUB_CACHE"] = str(tmp_path / "cache")

    for status in ("built", "up to date"):
        done = python("-m", "convert", "--config-dir", "mine", "-m", "+experiment=glob(*)", "out=nightly", env=env)
        jobs = json.loads(done.stdout)
        assert [job["status"] for job in jobs] == [status] * 3, done.stderr
        assert all(job["logit_error"] is not None for job in jobs)
    assert [job["settings"]["target"] for job in jobs] == ["native", "native", "gguf"]
    assert sorted(path.name for path in Path().iterdir()) == ["mine", "nightly", "runs"]


@pytest.mark.parametrize("target", ["native", "hf"])
def test_transformers_is_never_imported(source, target):
    modules = imported(f"source={source}", f"target={target}")
    assert "torch" in modules
    assert not modules & {"transformers", "llms_from_scratch"}


def test_help_imports_nothing_heavy():
    assert not imported("--help") & {"torch", "hydra", "huggingface_hub"}
