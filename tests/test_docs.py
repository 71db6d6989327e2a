"""The converter's commands and the Python snippets in the README and in docs/ run, and print the rows that are shown.

Each fenced block is a test, which runs in a folder with the files that the block names. The lines of other programs,
such as pip, ollama and hf, are not run.
"""

import importlib
import re
import shlex
import shutil
import subprocess
import textwrap
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from tests.support.commands import ROOT, python
from tests.support.doc_files import FILES

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
OUR_COMMANDS = ("python -m convert", "python -c", "make convert")
CUT = "..."

# What runs instead of a large download or a cluster. A test's id says so.
SUBSTITUTES = {
    "gpt2-medium": "distilgpt2",
    "gpt2-large": "distilgpt2",
    "gpt2-xl": "distilgpt2",
    "Qwen/Qwen2.5-0.5B-Instruct": "tiny-qwen2",
    "Qwen/Qwen3-0.6B": "tiny-qwen3",
    "submitit_slurm": "submitit_local",
}
# A block with one of these texts is reported as skipped, with the reason.
NOT_RUN = {
    "from trl import": "TRL is not among the tests' dependencies, so only the script's syntax is checked",
    "source=gpt2-medium355M-sft.pth": "test_fine_tunes.py runs it, on a model that it trains",
    "--config-dir mine": "test_install.py runs it, with the page's configs",
}


@dataclass
class Command:
    line: str
    shown: list[str] = field(default_factory=list)  # The lines of output below it.


def commands_in(block):
    """Return a block's commands. If some start with `$ `, the lines between those are their output."""
    lines = block.replace("\\\n", "").splitlines()
    if not block.startswith("$ "):
        return [Command(line) for line in lines]
    commands = []
    for line in lines:
        if line.startswith("$ "):
            commands.append(Command(line.removeprefix("$ ")))
        else:
            commands[-1].shown.append(line)
    return commands


def our_commands(block):
    return [command for command in commands_in(block) if command.line.startswith(OUR_COMMANDS)]


def fenced_blocks():
    """Yield each block's place, as in gguf.md:6, its language and its text."""
    for page in PAGES:
        text = page.read_text("utf-8")
        for match in FENCED.finditer(text):
            line = text.count("\n", 0, match.start()) + 1
            yield f"{page.name}:{line}", match[1], textwrap.dedent(match[2])


def case(place, block):
    """Return a block as a test's parameter, with its substitutes made or with the reason to skip it."""
    for text, reason in NOT_RUN.items():
        if text in block:
            return pytest.param(block, id=place, marks=pytest.mark.skip(reason=f"{place}: {reason}"))
    name = place
    for original, substitute in SUBSTITUTES.items():
        if original in block:
            name += f", with {substitute} for {original}"
            block = block.replace(original, substitute)
    return pytest.param(block, id=name)


COMMAND_BLOCKS = [case(place, block) for place, _, block in fenced_blocks() if our_commands(block)]
SNIPPETS = [case(place, block) for place, language, block in fenced_blocks() if language == "python"]


def make_files(code):
    """Make each of FILES that the code names as an input."""
    inputs = re.sub(r"\bout=\S+", "", code)
    words = re.findall(r"[\w./*-]+", inputs)
    for name, make in FILES.items():
        if name in words:
            make(Path(name))


def words_of(line):
    """Return the words of a command, without its comment and its redirection. `make` is asked what it would run."""
    words = shlex.split(line, comments=True)
    if ">" in words:
        words = words[: words.index(">")]
    if words[0] != "make":
        return words
    make = shutil.which("make") or pytest.skip("There is no make.")
    command = [make, "--dry-run", *words[1:]]
    environment = {}  # Without the variables of a `make test` around us.
    planned = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert planned.returncode == 0, planned.stderr
    return shlex.split(planned.stdout.splitlines()[-1])


def run(line, capfd):
    """Run a command, and return its exit status and all that it printed."""
    _, option, target, *arguments = words_of(line)
    if "hydra/launcher" in line:  # Its workers would outlive the test.
        done = python(option, target, *arguments)
        return done.returncode, done.stderr + done.stdout
    capfd.readouterr()
    if option == "-c":
        exec(target, {})
        status = 0
    else:
        module = "convert.__main__" if target == "convert" else target
        status = importlib.import_module(module).main(arguments)
    printed = capfd.readouterr()
    return status, printed.err + printed.out


def labels(lines):
    """Return the label of each row of a summary or a report, and the title of each column of a sweep's table."""
    found = set()
    for line in lines:
        cells = re.split(r" {2,}|(?<=:) ", line)
        if cells[0] == "Job":
            found.update(cells)
        elif len(cells) > 1 and re.fullmatch(r"[A-Za-z][\w./ -]*:?", cells[0]):
            found.add(cells[0])
    return found


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
@pytest.mark.parametrize("block", COMMAND_BLOCKS)
def test_the_commands_run_and_print_the_rows_that_are_shown(block, capfd):
    commands = our_commands(block)
    make_files(" ".join(command.line for command in commands))
    for command in commands:
        status, output = run(command.line, capfd)
        expected_status = 1 if "They differ." in command.shown else 0
        assert status == expected_status, f"{command.line}\n{output}\nIf a file is missing, add it to FILES."
        printed = labels(output.splitlines())
        if CUT in command.shown:
            assert labels(command.shown) <= printed, output
        elif command.shown:
            assert labels(command.shown) == printed, output


@pytest.mark.parametrize("block", SNIPPETS)
def test_the_snippets_run(block):
    make_files(block)
    exec(block, {})


def test_every_snippet_is_valid_python_even_if_it_is_not_run():
    for snippet in SNIPPETS:
        compile(snippet.values[0], snippet.id, "exec")


def anchors(page):
    prose = FENCED.sub("", page.read_text("utf-8"))
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text("utf-8")):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        if anchor:
            assert anchor in anchors(target), link
