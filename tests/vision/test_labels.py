import pytest

from convloom.errors import FileError
from convloom.vision.labels import read_anchors, read_labels, read_names


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8"):
        (tmp_path / "names").write_bytes(text.encode(encoding))
        return tmp_path / "names"

    return save


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        "C#\r\n 戴口罩\t\r\nscrew #4\r\n\r\n",
        "# classes\n\nC#\n\n戴口罩\n#tools\nscrew #4",
        "C#\t# a language\r戴口罩  # with a mask\r  ## the last\rscrew #4\r",
    ],
)
def test_label_files_as_people_save_them(saved, caplog, text, encoding):
    assert read_labels(saved(text, encoding), 3) == ("C#", "戴口罩", "screw #4")
    assert not caplog.text
    with pytest.raises(FileError, match="names has 3 labels, but the model has 80 classes"):
        read_labels(saved(text), 80)


@pytest.mark.parametrize(
    ("text", "expected", "line"),
    [
        ("a\n\nc\n", ("a", "1", "c"), 2),
        ("# 1 is unused\n#really\n#\na\n\nc\n", ("a", "1", "c"), 5),
        ("#\n$\n%\n", ("#", "$", "%"), 1),
    ],
)
def test_the_count_of_classes_decides_a_doubtful_line_with_a_note(
    saved, caplog, text, expected, line
):
    assert read_labels(saved(text), 3) == expected
    assert f"line {line}, is a class" in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# my classes\na\nb\n", "has 2 labels, but the model has 3"),
        ("a\n#b\n\nc\n", "line 2: this line may or may not stand for a class"),
    ],
)
def test_a_comment_never_shifts_the_labels(saved, text, message):
    with pytest.raises(FileError, match=message):
        read_labels(saved(text), 3)


def test_a_line_that_reads_like_a_comment_is_a_name_only_if_it_says_so(saved):
    with pytest.raises(FileError, match=r"line 1: this line may be a comment.*write \\# for its #"):
        read_labels(saved("#pets\ncat\ndog"), 3)
    assert read_labels(saved("\\#pets\ncat\ndog"), 3) == ("#pets", "cat", "dog")
    assert read_labels(saved("#pets\n#food"), 2) == ("#pets", "#food")


def test_the_classes_in_use_decide_a_doubtful_line_in_a_datasets_names(saved):
    assert read_names(saved("a\n\nb\nc"), 2) == read_names(saved("a\n\nb\nc"), 0) == ("a", "b", "c")
    assert read_names(saved("a\n\nb\nc"), 3) == ("a", "1", "b", "c")
    with pytest.raises(FileError, match=r"line 2: this line may or may not.*Remove it"):
        read_names(saved("a\n\nb\nc"), 1)
    assert read_names(saved("a\nb\nc"), 1) == ("a", "b", "c")


def test_labels_in_another_encoding_are_refused_with_the_cure(saved):
    with pytest.raises(FileError, match="save it as UTF-8"):
        read_labels(saved("戴口罩\n狗", "gbk"), 2)


@pytest.mark.parametrize(
    "text",
    [
        "anchors = 3,5,  7.0,2 # two\n",
        "\ufeff# 锚\r\n3\t5\r\n\r\n7\t2\r\n",
        "Anchors:\n  - [3,5]  # P3/8\n  - [7,2]\n",
        "[(3, 5), (7, 2)]",
    ],
)
def test_anchor_files_as_people_save_them(saved, text):
    assert read_anchors(saved(text)) == ((3, 5), (7, 2))


@pytest.mark.parametrize("text", ["", "1,2,3", "1,x", "1,-2"])
def test_bad_anchors_are_refused(saved, text):
    with pytest.raises(FileError, match="pairs of width and height"):
        read_anchors(saved(text))
