import gzip
import os
import stat

import pytest

import torchabstract as ta
from torchabstract.files import write_atomically


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o755])
def test_a_replaced_file_keeps_its_permissions(tmp_path, mode):
    path = tmp_path / "report.json"
    path.write_text("old")
    path.chmod(mode)
    write_atomically(path, "new")
    assert path.read_text() == "new" and stat.S_IMODE(path.stat().st_mode) == mode


def test_a_link_is_written_through(tmp_path):
    (tmp_path / "link").symlink_to("real")
    write_atomically(tmp_path / "link", "new")
    assert (tmp_path / "link").is_symlink() and (tmp_path / "real").read_text() == "new"


@pytest.mark.parametrize("name", ["pipe", "link", "folder", "absent/", "absent/file", "nul\0"])
def test_anything_but_a_regular_file_is_refused_and_stays(tmp_path, name):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "link").symlink_to("pipe")
    (tmp_path / "folder").mkdir()
    with pytest.raises(ta.FileError, match="cannot write"):
        write_atomically(f"{tmp_path}/{name}", "new")
    assert sorted(os.listdir(tmp_path)) == ["folder", "link", "pipe"] and (tmp_path / "link").is_fifo()


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    path = tmp_path / "report.json"
    path.write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(ta.FileError, match="No space"):
        write_atomically(path, "new")
    assert path.read_text() == "old" and os.listdir(tmp_path) == ["report.json"]


def test_what_is_saved_as_gz_is_packed_and_reads_back(tmp_path):
    path, domain = tmp_path / "domain.json.gz", ta.Domain.binary(3)
    domain.save(path)
    assert gzip.decompress(path.read_bytes()).startswith(b"{") and ta.Domain.load(path) == domain
