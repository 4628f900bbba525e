import gc
import io
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from coach_lite.cluster.connection import connected
from coach_lite.errors import InputError
from coach_lite.runs.journal import Journal
from coach_lite.storage.checkpoints import CheckpointFolder
from coach_lite.storage.outputs import replacing
from coach_lite.storage.run_directory import new_run_path, write_atomically
from coach_lite.sweeps.variant_check import folder_name
from coach_lite.system import console, files
from coach_lite.system.scratch import ScratchFolder

KILLED_WITH_SCRATCH = """
import os
from coach_lite.system.scratch import ScratchFolder
folder = ScratchFolder("mine_")
os._exit(0)
"""


def refusing(function, times):
    """What Windows does while a file is open."""
    calls = []

    def refuse(*arguments, **keywords):
        calls.append(None)
        if len(calls) <= times:
            raise PermissionError(13, "Access is denied")
        return function(*arguments, **keywords)

    return refuse


def test_a_file_is_replaced_once_its_reader_lets_go(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "replace", refusing(os.replace, 2))
    write_atomically(tmp_path / "file", b"new")
    assert [(file.name, file.read_bytes()) for file in tmp_path.iterdir()] == [("file", b"new")]


def test_an_output_that_stays_open_is_named_and_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_PAUSES", (0,))
    monkeypatch.setattr(os, "replace", refusing(os.replace, 100))
    (video := tmp_path / "video.mp4").write_text("old")
    with pytest.raises(InputError, match=r"video\.mp4.*Close it"), replacing(video) as partial:
        partial.write_text("new")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_checkpoint_that_is_being_read_is_deleted_later(tmp_path, monkeypatch):
    folder = CheckpointFolder(tmp_path)
    old, new = folder.named("step", 1), folder.named("step", 2)
    for path in (old, new):
        path.mkdir(parents=True)
    monkeypatch.setattr(Path, "rename", refusing(Path.rename, 1))
    folder.keep_only("step", [new])
    assert folder.newest_first("step") == [new, old]
    folder.keep_only("step", [new])
    assert list(folder.path.iterdir()) == [new]


def test_metrics_that_a_spreadsheet_has_locked_are_written_later(tmp_path, monkeypatch):
    journal = Journal(tmp_path / "metrics.csv", [], [])
    journal.add({"steps": 1}, 1.0)
    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", refusing(Path.open, 100))
        journal.add({"steps": 2}, 2.0)
        with pytest.raises(PermissionError):
            journal.catch_up()
    journal.add({"steps": 3}, 3.0)
    journal.catch_up()
    assert [line.partition(",")[0] for line in journal.file.read_text().splitlines()] == ["steps", "1", "2", "3"]


def test_folder_names_suit_windows_and_stay_distinct(tmp_path, monkeypatch):
    refused = ["con", "NUL", "aux.py", "com1.x", "rate=1.", 'a:b*?"<>|\\', "a:b"]
    names = [folder_name(text) for text in [*refused, "_con", "rate=1", "console"]]
    assert len(set(names)) == len(names) and names[-3:] == ["_con", "rate=1", "console"]
    for name in names:
        assert name.partition(".")[0].lower() not in ("con", "nul", "aux", "com1")
        assert not name.endswith(".") and not set(name) & set(':*?"<>|\\')
    monkeypatch.chdir(tmp_path)
    assert new_run_path("aux").parent.name == "_aux"


@pytest.mark.parametrize("errors", ["strict", "surrogateescape"])
def test_output_in_a_code_page_takes_any_text(monkeypatch, errors):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(written := io.BytesIO(), "cp1252", errors))
    console.escape_unencodable_output()
    print("é λ", end="", flush=True)
    assert written.getvalue() == b"\xe9 \\u03bb"


def test_paths_in_commands_are_quoted_for_the_systems_shell(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    assert shlex.split(console.quoted("my runs/it's $1")) == ["my runs/it's $1"]
    monkeypatch.setattr(sys, "platform", "win32")
    texts = [r"C:\runs\a", r"C:\my runs", "ppo,rate=1"]
    assert list(map(console.quoted, texts)) == [r"C:\runs\a", r'"C:\my runs"', '"ppo,rate=1"']


def test_ray_is_refused_on_windows(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    with pytest.raises(InputError, match="Windows"), connected("not an address"):
        pass


@pytest.mark.slow
def test_scratch_folders_go_with_their_owners_and_only_then(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    first = ScratchFolder("mine_")
    subprocess.run([sys.executable, "-c", KILLED_WITH_SCRATCH], env=os.environ | {"TMPDIR": str(tmp_path)}, check=True)
    assert len(list(tmp_path.iterdir())) == 2
    second = ScratchFolder("mine_")
    assert {path.name for path in tmp_path.iterdir()} == {first.path.name, second.path.name}
    del first, second
    gc.collect()
    assert not list(tmp_path.iterdir())
