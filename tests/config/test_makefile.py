import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.commands import ROOT

pytestmark = pytest.mark.skipif(not shutil.which("make"), reason="There is no make.")


def make(*arguments):
    for name in ("Makefile", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, name)
    environment = {"PATH": "/usr/bin:/bin"}  # Without the variables of a `make test` around us.
    return subprocess.run([shutil.which("make"), *arguments], capture_output=True, text=True, env=environment)


def test_an_old_python_is_named_and_leaves_nothing(tmp_path):
    old = tmp_path / "python3.14"
    pretend = "import sys; sys.version_info = (3, 14); exec(sys.argv[1])"
    old.write_text(f'#!/bin/sh\n[ "$1" = -c ] && exec "{sys.executable}" -c "{pretend}" "$2"\necho Python 3.14.2\n')
    old.chmod(0o755)
    done = make("convert", f"PYTHON={old}")
    assert done.returncode
    assert f"3.15 or newer is needed, and {old} is Python 3.14.2" in done.stderr
    assert not Path(".venv").exists()


@pytest.mark.parametrize(
    ("variables", "settings"), [([], []), (["MODEL=gpt2", "DTYPE=bf16"], ["model=gpt2", "dtype=bf16"])]
)
def test_only_what_was_asked_for_is_passed_on(variables, settings):
    command = make("--dry-run", "convert", *variables).stdout.splitlines()[-1]
    assert command.split()[3:] == settings


def test_the_quick_tests_run_the_same_linters():
    *linters, tests = make("--dry-run", "test").stdout.splitlines()
    *quick_linters, quick_tests = make("--dry-run", "test-quick").stdout.splitlines()
    assert ".venv/bin/mypy" in linters
    assert quick_linters == linters
    assert quick_tests.split() == [*tests.split(), "--quick"]
