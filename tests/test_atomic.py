import os
import stat

import pytest

from jaxrc._atomic import atomic_write, check_writable


def write(path, content):
    with atomic_write(path) as file:
        file.write(content)


def test_an_interruption_leaves_only_the_earlier_file(tmp_path):
    path = tmp_path / "file"
    write(path, b"earlier")
    with pytest.raises(KeyboardInterrupt), atomic_write(path) as file:
        file.write(b"half")
        file.flush()
        assert path.read_bytes() == b"earlier"
        raise KeyboardInterrupt
    assert path.read_bytes() == b"earlier"
    assert list(tmp_path.iterdir()) == [path]


def test_permissions_are_those_of_an_ordinary_write(tmp_path):
    path, plain = tmp_path / "file", tmp_path / "plain"
    plain.touch()
    write(path, b"new")
    assert path.stat().st_mode == plain.stat().st_mode
    path.chmod(0o640)
    write(path, b"replaced")
    assert stat.S_IMODE(path.stat().st_mode) == 0o640


def test_a_link_is_written_through(tmp_path):
    link = tmp_path / "latest"
    link.symlink_to("file")
    write(link, b"new")
    assert link.is_symlink()
    assert (tmp_path / "file").read_bytes() == b"new"


@pytest.mark.parametrize(
    ("name", "message"),
    [("absent/file", "No such"), (".", "directory"), ("new/", "directory"), ("pipe", "regular")],
)
def test_unwritable_paths_are_named(tmp_path, name, message):
    os.mkfifo(tmp_path / "pipe")
    path = f"{tmp_path}/{name}"
    with pytest.raises(OSError, match=message) as caught:
        check_writable(path)
    assert caught.value.filename == path
