"""Installed outside the checkout, the package runs the main job."""

import shutil
import subprocess
import zipfile

import pytest

from tests.support.commands import NOTEBOOK_SAMPLE, ROOT, imported, python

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
    with zipfile.ZipFile(path) as archive:
        metadata = archive.read(next(name for name in archive.namelist() if name.endswith("METADATA"))).decode()
    required = [line for line in metadata.splitlines() if line.startswith("Requires-Dist") and "extra" not in line]
    assert required
    assert not any("transformers" in line for line in required)
    return path


def git_url(checkout):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "."], [*identity, "commit", "-m", "all"]):
        subprocess.run(["git", *command], cwd=checkout, check=True, capture_output=True)
    return f"git+{checkout.as_uri()}"


@pytest.mark.parametrize("package", [wheel, git_url])
def test_an_installed_copy_runs_the_main_job(package, checkout, tmp_path):
    site = tmp_path / "site"
    installed = python("-m", "pip", "install", "--no-deps", "--target", site, package(checkout))
    assert installed.returncode == 0, installed.stderr
    shutil.rmtree(checkout)
    env = {"PYTHONPATH": str(site)}
    assert python("-c", "from convert.config import CONF; print(CONF)", env=env).stdout == f"{site}/convert/conf\n"
    done = python("-m", "convert", env=env)
    assert done.stdout == NOTEBOOK_SAMPLE + "\n", done.stderr


@pytest.mark.parametrize("target", ["native", "hf"])
def test_transformers_is_never_imported(source, target):
    modules = imported(f"source={source}", f"target={target}")
    assert "torch" in modules
    assert not modules & {"transformers", "llms_from_scratch"}


def test_help_imports_nothing_heavy():
    assert not imported("--help") & {"torch", "hydra", "huggingface_hub"}
