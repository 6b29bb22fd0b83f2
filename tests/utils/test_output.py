import os

import pytest

from flatview.utils.errors import OutputExistsError, OutputPathError
from flatview.utils.output import OutputGuard, write_atomically, write_text


@pytest.fixture
def input_path(tmp_path):
    (tmp_path / "inputs").mkdir()
    (path := tmp_path / "inputs" / "frame.png").write_text("original")
    return path


@pytest.mark.parametrize("protects_directory", [False, True])
@pytest.mark.parametrize("spelling", ["inputs/frame.png", "link/frame.png", "inputs/new/../frame.png"])
def test_input_is_not_replaced_under_any_spelling(tmp_path, input_path, spelling, protects_directory):
    (tmp_path / "link").symlink_to(input_path.parent)
    guard = OutputGuard([input_path.parent if protects_directory else input_path], overwrite=True)
    with pytest.raises(OutputPathError, match="one of the inputs"):
        write_text(tmp_path / spelling, "output", guard)
    assert input_path.read_text() == "original"


def test_target_of_symlinked_input_is_not_replaced(tmp_path, input_path):
    (tmp_path / "links").mkdir()
    (tmp_path / "links" / "a.png").symlink_to(input_path)
    for protected in (tmp_path / "links", tmp_path / "links" / "a.png"):
        assert not OutputGuard([protected], overwrite=True).is_writable(input_path)


def test_other_file_is_replaced_only_with_overwrite(tmp_path, input_path):
    write_text(path := tmp_path / "output.txt", "first")
    with pytest.raises(OutputExistsError):
        write_text(path, "second", OutputGuard([input_path]))
    write_text(path, "third", OutputGuard([input_path], overwrite=True))
    assert path.read_text() == "third"


def test_failed_write_leaves_no_file(tmp_path):
    def write_and_fail():
        with write_atomically(tmp_path / "output.txt") as temporary_path:
            temporary_path.write_text("partial")
            raise OSError("disk full")

    with pytest.raises(OSError, match="disk full"):
        write_and_fail()
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_named_pipe_is_not_replaced(tmp_path):
    os.mkfifo(path := tmp_path / "output.csv")
    with pytest.raises(OutputPathError, match="not a regular file"):
        write_text(path, "output", OutputGuard(overwrite=True))
    assert path.is_fifo()


def test_longest_file_name_is_written(tmp_path):
    write_text(path := tmp_path / f"{'a' * 251}.txt", "output")
    assert path.read_text() == "output"
