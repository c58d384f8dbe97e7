"""Machine code is kept for later processes, and a cache that is damaged or read-only costs only time."""

import shutil
from pathlib import Path

import pytest
import torch

from tests.lanes.backends import CPU
from torchabstract import lanes
from torchabstract.lanes import machine


def _double(member, values, doubled):
    doubled[member] = 2 * values[member]


@pytest.fixture
def compilations(tmp_path, monkeypatch):
    """Runs a kernel as a new process would, and says how often it has been compiled so far."""
    texts, compile_ = [], machine._compile
    monkeypatch.setenv("TORCHABSTRACT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(machine, "folder", machine.folder.__wrapped__)
    monkeypatch.setattr(machine, "_compile", lambda text: texts.append(text) or compile_(text))

    def run(dtype=torch.float64):
        values, doubled = torch.arange(20, dtype=dtype), torch.zeros(20, dtype=dtype)
        lanes.kernel(_double)(CPU, 20, values, doubled)
        assert (doubled == 2 * values).all()
        return len(texts)

    return run


def test_code_is_compiled_once_for_each_type(compilations):
    assert [compilations(), compilations(), compilations(torch.float32), compilations()] == [1, 1, 2, 2]


@pytest.mark.parametrize(
    "damage", [lambda _: b"", lambda x: x[:-9], lambda x: x[:99] + bytes([x[99] ^ 1]) + x[100:]]
)
def test_a_damaged_file_is_replaced(compilations, damage):
    compilations()
    (path,) = machine.folder().iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert [compilations(), compilations()] == [2, 2]


def test_a_cache_that_cannot_be_written_is_done_without(compilations, tmp_path):
    (tmp_path / "cache").write_text("a file where the folder should be")
    assert [compilations(), compilations()] == [1, 2]


def test_preparing_is_announced_once(compilations, capsys):
    for expected in True, False:
        lanes.prepare.__wrapped__(compilations)
        assert (str(machine.folder()) in capsys.readouterr().err) == expected


def test_other_sources_or_another_processor_get_their_own_folder(compilations, monkeypatch):
    folders = {machine.folder()}
    monkeypatch.setattr(machine, "_SOURCE_DIGEST", "changed")
    folders.add(machine.folder())
    monkeypatch.setattr(machine, "_processor", lambda: ("other", ""))
    assert len(folders | {machine.folder()}) == 3


def test_an_upgrade_under_a_running_process_leaves_its_folder(compilations, tmp_path, monkeypatch):
    before, package = machine.folder(), shutil.copytree(Path(machine.__file__).parents[1], tmp_path / "new")
    (package / "search" / "proof" / "dual.py").write_text("")
    monkeypatch.setattr(machine, "__file__", str(package / "lanes" / "machine.py"))
    assert machine._source_digest() != machine._SOURCE_DIGEST and machine.folder() == before
