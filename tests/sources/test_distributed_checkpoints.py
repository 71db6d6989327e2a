"""A checkpoint that torch.distributed.checkpoint saved is read in place."""

import gc
import os
import pickle
import shlex
import shutil
import sys
from fractions import Fraction
from pathlib import Path

import pytest
import torch
from torch.distributed import checkpoint as dcp

import convert
from convert.jobs.compare import compare
from convert.jobs.inspection import inspect
from convert.sources.checkpoint import read_raw
from convert.sources.repo import LocalRepo
from convert.sources.source import Source
from tests.support.commands import contents, imported, python
from tests.support.hub import REPO
from tests.support.models import assert_same_logits, hf_model, load_hf, logits, save, token_ids, tuned
from tests.support.ranks import PLACEMENTS

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
needs_fork = pytest.mark.skipif(sys.platform != "linux", reason="the ranks are forked")
TRAINERS_FOLDER = "pytorch_model_fsdp_0"


def save_distributed(state, folder, files=3):
    dcp.save(state, storage_writer=dcp.FileSystemWriter(folder, thread_count=files, sync_files=False), no_dist=True)


def edit_metadata(folder, edit):
    metadata = dcp.FileSystemReader(folder).read_metadata()
    edit(metadata)
    (folder / ".metadata").write_bytes(pickle.dumps(metadata))


def run_ranks(job, ranks, folder):
    done = python("-m", "tests.support.ranks", job, ranks, folder, env={"OMP_NUM_THREADS": "1"})
    assert done.returncode == 0, done.stderr[-3000:]


@pytest.fixture
def checkpoint(source, model):
    """The model's folder, with a distributed checkpoint in place of its weights file."""
    (source / "model.safetensors").unlink()
    save_distributed({"model": model.state_dict()}, source)
    return source


@needs_fork
def test_any_sharding_gives_the_tensors_that_were_saved(tmp_path):
    state = {
        "uneven.weight": torch.randn(13, 10),
        "fewer_rows_than_ranks.weight": torch.randn(2, 3).bfloat16(),
        "experts.weight": torch.randn(5, 4, 6).half(),
        "norm.weight": torch.randn(7),
    }
    torch.save(state, tmp_path / "whole.pt")
    run_ranks("shard", 4, tmp_path)
    for placement in PLACEMENTS:
        tensors = read_raw(Source(LocalRepo(tmp_path / placement))).tensors
        torch.testing.assert_close({name: tensor.whole() for name, tensor in tensors.items()}, state, atol=0, rtol=0)
        for top in range(13):
            for left in range(10):
                box = (slice(top, min(top + 5, 13)), slice(left, min(left + 3, 10)))
                assert tensors["uneven.weight"].read(box).equal(state["uneven.weight"][box])


@pytest.mark.parametrize(
    "nest",
    [
        lambda state, optimizer: state | {"optimizer": optimizer, "train_state": {"step": torch.tensor(3)}},
        lambda state, optimizer: {"app": {"model": state, "optim": optimizer}, "epoch": 2},
        lambda state, optimizer: {"state_dict": state, "optimizer_0": {"state": optimizer}},
    ],
    ids=["top level", "nested", "Lightning"],
)
def test_the_optimizers_state_is_never_read(nest, source, model):
    (source / "model.safetensors").unlink()
    optimizer = {f"{name}.exp_avg": torch.ones_like(tensor) for name, tensor in model.state_dict().items()}
    save_distributed(nest(model.state_dict(), optimizer), source)
    for index, span in dcp.FileSystemReader(source).read_metadata().storage_data.items():
        if "optim" in index.fqn:
            with (source / span.relative_path).open("r+b") as part:
                part.seek(span.offset)
                part.write(bytes(span.length))
    result = convert.run(source=source, target="hf")
    assert_same_logits(load_hf(result.folder), model)
    assert not result.left_out


def test_views_scalars_and_an_averaged_copy(tmp_path):
    state = {"turned.weight": torch.randn(4, 6).t(), "part.weight": torch.randn(9, 4)[2:5], "a.gain": torch.tensor(2.0)}
    save_distributed({"ema": {"a.weight": torch.ones(2, 2)}, "net": state}, tmp_path / "saved")
    stored = read_raw(Source(LocalRepo(tmp_path / "saved")))
    for name, tensor in state.items():
        assert stored.tensors[name].whole().equal(torch.atleast_1d(tensor))
    assert stored.left_out == ["ema (other weights; net was taken)"]


@needs_fork
def test_the_parts_are_not_kept_open(checkpoint):
    before = len(os.listdir("/proc/self/fd"))
    tensors = read_raw(Source(LocalRepo(checkpoint))).tensors
    assert all(tensor.whole().isfinite().all() for tensor in tensors.values())
    assert len(os.listdir("/proc/self/fd")) <= before


def test_no_tensor_is_kept_for_a_chunk_that_was_read(checkpoint):
    """Small tensors that outlive the blocks around them fragment the heap, by hundreds of megabytes for gpt2-xl."""

    def live_tensors():
        gc.collect()
        return sum(type(value) is torch.Tensor for value in gc.get_objects())

    tensors = read_raw(Source(LocalRepo(checkpoint))).tensors
    before = live_tensors()
    for tensor in tensors.values():
        tensor.whole()
    assert live_tensors() <= before


def test_inspect_diff_and_the_rerun(checkpoint, model, tmp_path):
    report = inspect(str(checkpoint))
    assert report.parameters == model.num_parameters()
    assert "hf" in report.targets
    assert compare(str(checkpoint), str(save(model, tmp_path / "plain")), {})["same"]

    convert.run(source=checkpoint, target="hf", out="out")
    assert "torch" not in imported(f"source={checkpoint}", "target=hf", "out=out")
    later = hf_model(seed=1)
    save_distributed({"model": later.state_dict()}, checkpoint)
    assert_same_logits(load_hf(convert.run(source=checkpoint, target="hf", out="out").folder), later)


def test_from_the_hub(checkpoint, model, hub):
    hub.files = contents(checkpoint)
    assert inspect(REPO).parameters
    assert not any(name.endswith(".distcp") for name in hub.downloads())
    assert_same_logits(load_hf(convert.run(source=REPO, target="hf").folder), model)
    assert compare(REPO, str(checkpoint), {})["same"]


def test_a_missing_or_short_part_is_named_before_the_download(checkpoint, hub, refused):
    part = checkpoint / "__0_1.distcp"
    part.write_bytes(part.read_bytes()[:-1])
    hub.files = contents(checkpoint)
    for name in (checkpoint, REPO):
        assert f"__0_1.distcp of {name} is short" in refused(f"source={name}")
    part.unlink()
    hub.files = contents(checkpoint)
    for name in (checkpoint, REPO):
        assert "__0_1.distcp is missing" in refused(f"source={name}")
    assert not any(name.endswith(".distcp") for name in hub.downloads())


def test_a_checkpoint_that_is_still_being_written(checkpoint, refused):
    (checkpoint / ".metadata").unlink()
    assert ".metadata is missing" in refused(f"source={checkpoint}")


def test_a_damaged_chunk_fails_its_crc(checkpoint, model, refused):
    first_row = model.transformer.wpe.weight[0].detach().numpy().tobytes()
    for part in checkpoint.glob("*.distcp"):
        part.write_bytes(part.read_bytes().replace(first_row, bytes(len(first_row))))
    message = refused(f"source={checkpoint}", "verify=false")
    assert "transformer.wpe.weight" in message
    assert "fails its CRC" in message


@pytest.mark.parametrize("name", ["../__0_0.distcp", "{folder}/__0_0.distcp", "..\\__0_0.distcp", "config.json"])
def test_the_metadata_may_name_only_its_own_parts(name, checkpoint, refused):
    def rename(metadata):
        next(iter(metadata.storage_data.values())).relative_path = name.format(folder=checkpoint)

    shutil.copy(checkpoint / "__0_0.distcp", checkpoint.parent)
    edit_metadata(checkpoint, rename)
    assert "only .distcp files in its own folder" in refused(f"source={checkpoint}")


def test_no_code_in_the_metadata_runs(checkpoint, refused):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, ("made",)

    (checkpoint / ".metadata").write_bytes(pickle.dumps(MakesAFolder()))
    assert "mkdir), and code from a checkpoint is never run" in refused(f"source={checkpoint}")
    assert not Path("made").exists()


@pytest.mark.parametrize("content", [b"", b"\x80\x04junk", pickle.dumps([1]), pickle.dumps(Fraction(1, 2))])
def test_damaged_metadata(content, checkpoint, refused):
    (checkpoint / ".metadata").write_bytes(content)
    assert "download or save it again" in refused(f"source={checkpoint}")


@pytest.mark.parametrize("extra_rows", [-1, 1, 2**40])
def test_chunks_that_do_not_fill_their_tensor(extra_rows, checkpoint, refused):
    def resize(metadata):
        entry = metadata.state_dict_metadata["model.transformer.wpe.weight"]
        entry.size = torch.Size([entry.size[0] + extra_rows, entry.size[1]])

    edit_metadata(checkpoint, resize)
    assert "transformer.wpe.weight are not a grid that fills its shape" in refused(f"source={checkpoint}")


def test_an_optimizers_checkpoint_alone(model, tmp_path, refused):
    save_distributed({"optimizer": {"state": model.state_dict()}}, tmp_path / "optimizer_0")
    assert "lists no model's weights" in refused(f"source={tmp_path / 'optimizer_0'}")


def test_a_joined_copy_beside_it_is_taken(source, model):
    save_distributed({"model": hf_model(seed=1).state_dict()}, source)
    result = convert.run(source=source, target="hf")
    assert_same_logits(load_hf(result.folder), model)
    assert result.left_out == [".metadata (a distributed checkpoint; model.safetensors was taken)"]


def test_the_command_that_joins_zero(tmp_path, refused):
    step = tmp_path / "it's here" / "global_step5"
    step.mkdir(parents=True)
    for name in ("mp_rank_00_model_states.pt", "bf16_zero_pp_rank_0_mp_rank_00_optim_states.pt"):
        torch.save({}, step / name)
    command = ["python", str(step.parent / "zero_to_fp32.py"), str(step.parent), "joined"]
    assert shlex.split(refused(f"source={step.parent}").splitlines()[-1]) == command
    assert shlex.split(refused(f"source={step}").splitlines()[-1]) == [*command, "--tag", "global_step5"]


@pytest.mark.parametrize(
    "files",
    [
        ["latest_checkpointed_iteration.txt"],
        ["mp_rank_00/model_optim_rng.pt"],
        ["common.pt", "metadata.json", ".metadata", "__0_0.distcp"],
    ],
)
def test_the_command_that_joins_megatrons_layouts(files, refused):
    for name in files:
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).touch()
    assert "convert_checkpoints.py export --hf-model" in refused("source=.")


@needs_fork
def test_real_fsdp2_training_converts_to_the_trained_logits(tmp_path):
    base = hf_model("qwen3", tie_word_embeddings=True)
    save(base, tmp_path / "base")
    ids = token_ids(20)
    torch.save(ids, tmp_path / "ids.pt")
    run_ranks("train", 2, tmp_path)
    metadata = dcp.FileSystemReader(tmp_path / "checkpoint-3" / TRAINERS_FOLDER).read_metadata()
    assert all(len(entry.chunks) == 2 for entry in metadata.state_dict_metadata.values())

    result = convert.run(source=tmp_path / "checkpoint-3", model=tmp_path / "base", target="hf")
    trained = torch.load(tmp_path / "logits.pt")
    torch.testing.assert_close(logits(load_hf(result.folder), ids), trained, atol=1e-4, rtol=0)
    assert (trained - logits(base, ids)).abs().max() > 0.1


def test_a_trainers_subfolders_on_the_disk_and_on_the_hub(source, model, hub):
    (source / "model.safetensors").unlink()
    save_distributed({"model": model.state_dict()}, source / TRAINERS_FOLDER)
    save_distributed({"optimizer": {"state": model.state_dict()}}, source / "optimizer_0")
    torch.save({"last_epoch": 3}, source / "scheduler.pt")
    hub.files = contents(source)
    for name in (source, REPO):
        assert_same_logits(load_hf(convert.run(source=name, target="hf").folder), model)
    assert not any("optimizer_0" in request for request in hub.requests)

    later = hf_model(seed=1)
    save_distributed({"model": later.state_dict()}, source / TRAINERS_FOLDER)
    assert_same_logits(load_hf(convert.run(source=source, target="hf").folder), later)


def test_a_runs_folder_lists_its_checkpoints(model, refused):
    for step in (90, 100):
        save_distributed({"model": model.state_dict()}, Path(f"titan/step-{step}"))
        save_distributed({"model": model.state_dict()}, Path(f"trainer/checkpoint-{step}", TRAINERS_FOLDER))
    assert "Name one of the folders in it: step-90, step-100." in refused("source=titan")
    assert "Name one of the folders in it: checkpoint-90, checkpoint-100." in refused("source=trainer")


def test_an_adapters_distributed_checkpoint_is_not_taken_for_the_model(source):
    expected = tuned(load_hf(source), "gpt2", "adapter")
    save_distributed({"model": {"c_fc.lora_A.weight": torch.ones(2, 2)}}, Path("adapter", TRAINERS_FOLDER))
    assert_same_logits(load_hf(convert.run(source="adapter", target="hf").folder), expected)


def test_the_metadata_file_is_named_after_its_folder(checkpoint):
    assert convert.run(source=checkpoint / ".metadata", target="hf").folder.name.startswith("source")
