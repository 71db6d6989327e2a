"""Locking and publishing on their own. These need no fixture of conftest.py, and run on Windows' Python too.

By hand, in Wine, where torch does not load: wine python.exe -m pytest --noconftest tests/artifact/test_publishing.py
"""

import errno
import os
import stat
import sys
from contextlib import closing
from dataclasses import replace
from itertools import count
from pathlib import Path

import pytest

from convert.artifact.destination import Destination, clear_abandoned
from convert.artifact.manifest import MANIFEST, read_manifest
from convert.check import check
from convert.errors import ConvertError
from convert.files import lock
from convert.files.digests import Digests
from tests.support import publisher
from tests.support.publisher import NEW, OLD, failing, manifest_of, publish, start, tree, whole, write

THEIRS = {"notes.txt": b"mine", "runs/step1.pth": b"mine too", "templates/mine.jinja": b"mine as well"}
STATES = {"absent": {}, "only theirs": THEIRS, "built": whole(OLD) | THEIRS}


@pytest.fixture
def out(tmp_path):
    (tmp_path / "parent").mkdir()
    return tmp_path / "parent" / "out [1]"


def verdict(folder):
    with closing(Digests()) as digests:
        return check(folder, digests)


def identities(folder):
    return [(folder / name).stat().st_ino for name in (".", *THEIRS)]


def finish(process, answer=None):
    process.communicate(answer, timeout=120)
    return process.returncode


def assert_holds(out, files):
    assert tree(out) == files
    assert os.listdir(out.parent) == [out.name]
    assert not list(out.glob(".*"))


def make_read_only(monkeypatch, *folders):
    """Permissions would not stop root, nor anybody on Windows."""
    real = Path.open

    def refusing(path, mode="r", *arguments, **options):
        is_refused = path.parent in folders and "r" not in mode
        return failing(errno.EROFS)() if is_refused else real(path, mode, *arguments, **options)

    monkeypatch.setattr(Path, "open", refusing)


def test_a_rebuild_replaces_only_what_the_manifest_lists(out):
    publish(out, OLD)
    assert_holds(out, whole(OLD))
    write(out, THEIRS)
    before = identities(out)
    publish(out, NEW)
    assert_holds(out, whole(NEW) | THEIRS)
    assert identities(out) == before


def test_the_working_directory_stays_usable(out, monkeypatch):
    publish(out, OLD)
    monkeypatch.chdir(out)
    publish(Path(), NEW, meanwhile=lambda: Path("during").write_bytes(b"1"))
    Path("after").write_bytes(b"2")
    assert_holds(out, whole(NEW) | {"during": b"1", "after": b"2"})


def test_a_folder_that_appears_during_the_build_is_kept(out):
    publish(out, NEW, meanwhile=lambda: write(out, THEIRS))
    assert_holds(out, whole(NEW) | THEIRS)


def test_a_folder_that_exists_needs_nothing_of_its_parent(out, monkeypatch):
    write(out, STATES["built"])
    make_read_only(monkeypatch, out.parent)
    beside = []
    publish(out, NEW, meanwhile=lambda: beside.extend(os.listdir(out.parent)))
    assert beside == [out.name]
    assert_holds(out, whole(NEW) | THEIRS)


def test_a_read_only_disk_can_be_held_but_not_written(out, monkeypatch):
    publish(out, OLD)
    make_read_only(monkeypatch, out.parent, out)
    with Destination(out).held():
        assert verdict(out)[0]
    with pytest.raises(ConvertError, match="Make its folder writable"):
        publish(out, NEW)
    assert_holds(out, whole(OLD))


def test_only_the_manifest_is_updated(out):
    publish(out, OLD)
    destination, manifest = Destination(out), replace(manifest_of(OLD), sample={"text": "Hi"})
    with destination.held():
        destination.update_manifest(manifest)
    assert_holds(out, OLD | {MANIFEST: manifest.to_bytes()})


@pytest.mark.parametrize("state", STATES)
def test_a_kill_before_each_change(tmp_path, state):
    theirs = THEIRS if STATES[state] else {}
    artifacts = [whole(NEW) | theirs, STATES[state]]
    for change in count():
        out = tmp_path / str(change) / "out"
        write(out, STATES[state])
        before = theirs and identities(out)
        status = finish(start(publisher.die_at_change, out, change))
        assert (theirs and identities(out)) == before
        if verdict(out)[0] or state == "absent":
            assert {name: data for name, data in tree(out).items() if not name.startswith(".")} in artifacts
        with Destination(out).held():
            assert {name: data for name, data in tree(out).items() if name != ".convert-lock"} in artifacts
        publish(out, NEW)
        assert_holds(out, whole(NEW) | theirs)
        if status != publisher.KILLED:
            break
    assert status == 0
    assert change > 5


@pytest.mark.parametrize("fault", [PermissionError, KeyboardInterrupt])
@pytest.mark.parametrize("failing_move", range(len(OLD) + len(NEW)))
def test_a_move_that_fails_leaves_one_whole_artifact(out, monkeypatch, failing_move, fault):
    write(out, STATES["built"])
    moves, rename = count(), Path.rename

    def move(source, target):
        if next(moves) == failing_move:
            raise fault
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", move)
    with pytest.raises(fault):
        publish(out, NEW)
    assert_holds(out, whole(OLD if failing_move < len(OLD) else NEW) | THEIRS)


@pytest.mark.skipif(sys.platform != "win32", reason="Elsewhere an open file can be moved.")
def test_a_file_that_a_reader_has_open_leaves_the_old_artifact(out):
    publish(out, OLD)
    with (out / "templates/config.json").open(), pytest.raises(PermissionError):
        publish(out, NEW)
    assert_holds(out, whole(OLD))


def test_a_file_saved_after_a_kill_is_not_replaced(tmp_path):
    for change in count():
        out = tmp_path / str(change) / "out"
        write(out, whole(OLD))
        assert finish(start(publisher.die_at_change, out, change)) == publisher.KILLED
        if read_manifest(out) == manifest_of(NEW):
            break
    write(out, {"model.safetensors": b"tuned"})
    with pytest.raises(ConvertError, match="changed after it was written"):
        publish(out, NEW)
    assert_holds(out, whole(NEW) | {"model.safetensors": b"tuned"})


@pytest.mark.parametrize("name", ["model.pth", "model.safetensors", MANIFEST])
def test_a_file_saved_while_ours_are_synced_is_not_replaced(out, monkeypatch, name):
    publish(out, OLD)
    monkeypatch.setattr(os, "fsync", lambda _: write(out, {name: b"tuned"}))
    with pytest.raises(ConvertError, match=f"saved {name}"):
        publish(out, NEW)
    assert_holds(out, whole(OLD) | {name: b"tuned"})


@pytest.mark.parametrize("name", ["more/b", "more", "more/b/c"])
def test_what_stands_in_a_subfolders_way_is_refused(out, name):
    write(out, {name: b"mine"})
    with pytest.raises(ConvertError, match="already holds more"):
        publish(out, NEW, force=True)
    assert_holds(out, {name: b"mine"})


@pytest.mark.skipif(sys.platform == "win32", reason="Links take a privilege there.")
def test_nothing_is_replaced_through_a_linked_subfolder(out, tmp_path):
    publish(out, OLD)
    (out / "gone").symlink_to((out / "gone").rename(tmp_path / "elsewhere"))
    with pytest.raises(ConvertError, match="already holds gone"):
        publish(out, NEW, force=True)
    assert tree(tmp_path / "elsewhere") == {"a": b"a"}


def test_a_file_in_a_subfolder_is_told_from_its_namesake(out):
    publish(out, OLD)
    assert verdict(out)[0]
    write(out, {"templates/config.json": OLD["config.json"]})
    (out / "gone/a").unlink()
    assert verdict(out) == (False, "templates/config.json is changed, gone/a is missing")
    with pytest.raises(ConvertError, match="changed after it was written"):
        publish(out, NEW)


@pytest.mark.parametrize(
    "name",
    ["", ".", "..", "../a", "a/..", "/a", "a/", "a/b/c", "..\\a", "C:a", "C:/a", ".. /a", "a.", "a\0"],
    ids=ascii,
)
def test_a_name_that_could_leave_the_folder_is_refused(out, name):
    write(out, {MANIFEST: manifest_of({name: b""}).to_bytes()})
    assert read_manifest(out) is None
    with closing(Digests()) as digests, pytest.raises(ConvertError, match="cannot hold a file named"):
        Destination(out).guard([name], True, digests)


def test_runs_take_turns(out):
    processes = [start(publisher.count_up, out, 25) for _ in range(4)]
    assert [finish(process) for process in processes] == [0] * 4
    assert_holds(out, whole({"counter": b"100"}))


def test_a_run_that_cannot_write_the_parent_still_takes_its_turn(out, monkeypatch):
    publish(out, OLD)
    with Destination(out).held():
        make_read_only(monkeypatch, out.parent)
        with pytest.raises(BlockingIOError), Destination(out).held(wait=False):
            pass


def test_abandoned_work_is_cleared_and_running_work_is_not(out):
    write(out.with_name("rebuilt"), whole(OLD))
    running, *killed = (start(publisher.pause_before_publishing, out.with_name(n)) for n in ("a", "b", "rebuilt"))
    assert [process.stdout.readline() for process in (running, *killed)] == ["staged\n"] * 3
    for process in killed:
        process.kill()
        finish(process)
    clear_abandoned(out.parent)
    assert finish(running, "\n") == 0
    assert sorted(os.listdir(out.parent)) == ["a", "rebuilt"]
    assert (tree(out.with_name("a")), tree(out.with_name("rebuilt"))) == (whole(NEW), whole(OLD))


@pytest.mark.parametrize("number", [errno.ENOLCK, errno.ENOSYS, errno.EINVAL])
def test_a_disk_that_cannot_lock_still_publishes(out, monkeypatch, capsys, number):
    monkeypatch.setattr(lock, "lock_descriptor", failing(number))
    publish(out, OLD)
    publish(out, NEW, meanwhile=lambda: clear_abandoned(out.parent))
    assert_holds(out, whole(NEW))
    assert "Cannot lock" in capsys.readouterr().err


@pytest.mark.parametrize("number", [errno.EINVAL, errno.ENOTSUP, errno.EACCES, errno.EBADF])
def test_a_disk_that_cannot_sync_a_folder_still_publishes(out, monkeypatch, number):
    monkeypatch.setattr(os, "fsync", lambda fd: stat.S_ISDIR(os.fstat(fd).st_mode) and failing(number)())
    publish(out, OLD)
    publish(out, NEW)
    assert_holds(out, whole(NEW))


def test_a_sync_that_fails_publishes_nothing(out, monkeypatch):
    publish(out, OLD)
    monkeypatch.setattr(os, "fsync", failing(errno.EIO))
    with pytest.raises(OSError, match="EIO"):
        publish(out, NEW)
    assert_holds(out, whole(OLD))
