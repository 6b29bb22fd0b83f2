import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from flatview.io.datasets import read_file_lists
from flatview.utils.errors import FlatviewError

VALID_LINES = {"in/a.png": "a", ' "in\\a.png" ': "a", "in/été 2.png": "été 2"}
BLANK_LINES = ["", "  "]
INVALID_LINES = ["in", "in/b.png", "in/a.png\0", "~no-such-user/a.png", "a" * 300]


@pytest.fixture
def list_paths(tmp_path):
    """The path of a capture list that the test writes, and that of a list of two images."""
    (tmp_path / "in").mkdir()
    for name in ("a.png", "été 2.png"):
        (tmp_path / "in" / name).touch()
    (tmp_path / "images.txt").write_text("in/a.png\nin/été 2.png\n", encoding="utf-8")
    return tmp_path / "captures.txt", tmp_path / "images.txt"


@pytest.mark.parametrize(
    "text", ["{0}/in/a.png\n{0}/in/été 2.png", '\ufeffin\\a.png \r\n\r\n"in/été 2.png"\r\n']
)
def test_list_may_have_absolute_paths_or_windows_conventions(list_paths, tmp_path, text):
    list_paths[0].write_bytes(text.format(tmp_path).encode())
    pairs = read_file_lists(*list_paths)
    assert [pair.name for pair in pairs] == ["a", "été 2"]
    assert all(pair.capture_path == pair.image_path for pair in pairs)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"in/a.png", r"captures\.txt\D+1\b.*images\.txt\D+2"),
        (b"in/a.png\n\nin/b.png", "line 3: .*'in/b.png'"),
        (b"\n", "no files"),
        ("in/a.png".encode("utf-16"), "UTF-8"),
    ],
)
def test_invalid_list_raises_an_error_that_names_the_cause(list_paths, content, message):
    list_paths[0].write_bytes(content)
    with pytest.raises(FlatviewError, match=message):
        read_file_lists(*list_paths)


@given(st.lists(st.sampled_from([*VALID_LINES, *BLANK_LINES, *INVALID_LINES]), max_size=4))
@example(["in/été 2.png", "", ' "in\\a.png" '])
def test_list_is_accepted_exactly_if_it_names_two_existing_files(list_paths, lines):
    list_paths[0].write_text("\n".join(lines), encoding="utf-8")
    names = [VALID_LINES.get(line) for line in lines if line not in BLANK_LINES]
    if len(names) == 2 and all(names):
        assert [pair.name for pair in read_file_lists(*list_paths)] == names
    else:
        with pytest.raises(FlatviewError):
            read_file_lists(*list_paths)


@given(st.binary(min_size=1))
def test_arbitrary_bytes_after_a_valid_list_are_refused(list_paths, content):
    list_paths[0].write_bytes(b"in/a.png\nin/a.png\nx" + content)
    with pytest.raises(FlatviewError):
        read_file_lists(*list_paths)
