"""Settings as people type them."""

from pathlib import Path

import hydra
import pytest
from hypothesis import given, settings, strategies

import convert
from convert.__main__ import main
from convert.config.compose import compose
from convert.config.overrides import NAMES, from_command_line, from_python
from convert.config.search import preset_names


def typed(*arguments):
    return compose([from_command_line(argument, sweep=False) for argument in arguments])


@pytest.mark.parametrize(
    "text", ["Hello, world", "it's", "a=b", "[1] {2} (3)", "${x}", "${", "héllo 世界", "???", "12", "a\\", " %41 "]
)
def test_text_is_taken_as_typed(text):
    found = typed(f"sample.prompt={text}", f"out={text}", f"source={text}")
    assert found.sample.prompt == found.out == found.source == text


@settings(max_examples=30)
@given(strategies.text())
def test_any_prompt_from_python_arrives_whole(text):
    assert compose(list(from_python({"sample": {"prompt": text}}))).sample.prompt == text


def test_hydras_own_quoting_still_works():
    assert typed("sample.prompt='Hello, world'").sample.prompt == "Hello, world"
    assert typed("sample.prompt='\"Hi\"'").sample.prompt == '"Hi"'
    assert typed('sample.prompt="Hi," she said, "you"').sample.prompt == '"Hi," she said, "you"'


def test_awkward_paths_end_to_end(source, capsys):
    name = "it's, [é]=${x} <b>"
    assert main([f"source={source.rename(source.with_name(name))}", f"out={name}", f"sample.prompt={name}"]) == 0
    out, err = capsys.readouterr()
    assert out.startswith(name)
    assert name in err
    assert r"# it\'s\, \[é\]\=\$\{x\} \<b\>" in Path(name, "README.md").read_text()


def test_case_and_synonyms():
    found = typed("model=GPT2", "dtype=BF16", "device=CUDA:1", "sample.top_k=None", "verify=False")
    assert (found.model.name, found.dtype, found.device) == ("gpt2-small", "bfloat16", "cuda:1")
    assert (found.sample.top_k, found.verify) == (None, False)


@pytest.mark.parametrize(
    ("argument", "words"),
    [
        ("modle=gpt2", "Did you mean model?"),
        ("model=gpt2-medum", "Did you mean gpt2-medium?"),
        ("model=./nowhere/at/all", "No such file"),
        ("prompt=Hi", "Did you mean sample.prompt?"),
        ("dtype=bfloat", "Did you mean bfloat16?"),
        ("device=gpu", "Choices: auto, cpu, cuda"),
        ("dtype=fp16,fp32", "Add -m"),
        ("gpt2-xl", "Write model=gpt2-xl"),
        ("n_heads=many", "n_heads"),
        ("verify=maybe", "verify"),
        ("verify=null", "verify"),
        ("sample.temperature=-1", "0 or more"),
        ("sample.temperature=nan", "0 or more"),
        ("max_shard_size=2GB", "only to target=hf"),
        ("source=", "is empty"),
        ("adapter=", "is empty"),
        ("dtype=Q8_0", "only to target=gguf"),
        ("dtype=q4_k_m", "only to target=gguf"),
        ("lora_scale=0", "above 0"),
        ("lora_scale=inf", "above 0"),
        ("labels=ham,spam", "Write labels=[ham,spam]"),
        ("labels=[a,b],[c,d]", "not one list"),
        ("labels=[]", "name each class"),
        ("labels=[a,,b]", "name each class"),
        ("labels=[a,a]", "must differ"),
        ("names_model=true", "Unknown setting"),
    ],
)
def test_mistakes(refused, argument, words):
    assert words in refused(argument)


def test_gguf_is_a_target_and_its_only_format(refused):
    for found in (typed("target=GGUF", "dtype=Q4_0"), typed("format=GGUF", "dtype=q4_0")):
        assert (found.target, found.format, found.dtype) == ("gguf", "gguf", "q4_0")
    assert "cannot have format=gguf" in refused("target=native", "format=gguf")
    assert "cannot have format=pth" in refused("target=gguf", "format=pth")


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("[ham,spam]", ["ham", "spam"]),
        ("[not spam, spam]", ["not spam", "spam"]),
        ("[01,1.10,no,null]", ["01", "1.10", "no", "null"]),
        ("['a, [b]', it's, ${é}]", ["a, [b]", "it's", "${é}"]),
        ("null", None),
    ],
)
def test_labels_are_one_list_of_texts(text, labels):
    assert compose([from_command_line(f"labels={text}", sweep=True)]).labels == labels
    assert compose(list(from_python({"labels": labels}))).labels == labels


def test_a_chosen_preset_is_told_from_the_default():
    default, chosen = typed(), typed("model=gpt2-small")
    assert default.model == chosen.model
    assert (default.names_model, chosen.names_model) == (False, True)
    assert compose(list(from_python({"model": "gpt2"}))).names_model


def test_every_preset_composes_and_help_names_everything(capsys):
    main(["--help"])
    page = capsys.readouterr().out
    assert all(name in page for name in [*NAMES, *preset_names()])
    assert all(typed(f"model={name}").model.config for name in preset_names())


def test_run_works_inside_another_hydra_app(source):
    with hydra.initialize(version_base=None):
        assert convert.run(source=source).status == "built"
        assert hydra.compose(overrides=["+theirs=1"]) == {"theirs": 1}
