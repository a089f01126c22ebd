"""A cfg, a prototxt and a pbtxt as people save and edit them."""

# ruff: noqa: RUF001

import re

import numpy as np
import pytest
from support import chains

import convloom

X = np.arange(8, dtype=np.float32).reshape(1, 2, 2, 2)
BLOCKS = 2
FORMS = {
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "BOM": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 BE": lambda text: f"\ufeff{text}".encode("utf-16-be"),
    "tabs": lambda text: re.sub("[ \n]", "\\g<0>\t", text.replace("=", "\t=\t")).encode(),
    "blank lines": lambda text: f"\n\n{text}\n".replace("\n", "\n \n\n").encode(),
    "wide spaces": lambda text: text.replace("\n", "\u3000\xa0\n").encode(),
    "comments": lambda text: f"\n{text}\n".replace("\n", " # 注释 {'a: [b]=1\n#item {\n").encode(),
}


def result(path):
    (y,) = convloom.Session(convloom.load(path), "reference").run(X).values()
    return y


def edited(suffix, folder, old, new):
    path = chains.WRITERS[suffix](folder, BLOCKS)
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1), encoding="utf-8")
    return path


@pytest.mark.parametrize("suffix", ["cfg", "prototxt", "pbtxt"])
def test_the_way_a_file_is_saved_changes_nothing(suffix, tmp_path):
    path = chains.WRITERS[suffix](tmp_path, BLOCKS)
    text = path.read_text()
    for name, form in FORMS.items():
        path.write_bytes(form(text))
        np.testing.assert_array_equal(result(path), X + BLOCKS, name)


@pytest.mark.parametrize(("suffix", "last"), [("prototxt", "x2"), ("pbtxt", "AddV2_12")])
@pytest.mark.parametrize("spelled", ["输出 层 #1 {", r"\350\276\223\345\207\272 层 #1 {"])
def test_a_layers_name_may_hold_spaces_and_chinese(suffix, last, spelled, tmp_path):
    path = edited(suffix, tmp_path, f'name: "{last}"', f'name: "{spelled}"')
    outputs = convloom.Session(convloom.load(path), "reference").run(X)
    np.testing.assert_equal(outputs, {"输出 层 #1 {": X + BLOCKS})


def test_what_tensorflow_writes_beside_the_nodes_is_passed_over(tmp_path):
    idle = """versions { producer: 27 } library: { function { any { thing: "}" } } }, node {
        device: "/cpu:0" experimental_debug_info { original_node_names: "a" }
        attr { key: "_output_shapes" value { list { shape { dim { size: 1 name: "n" } } } } }"""
    np.testing.assert_array_equal(result(edited("pbtxt", tmp_path, "node {", idle)), X + BLOCKS)


def test_a_key_that_a_cfg_repeats_with_another_value_is_noted(tmp_path, caplog):
    path = edited("cfg", tmp_path, "filters=2", "filters=2\nfilters=2\nmax=1\nmax=2\nfilters=3")
    np.testing.assert_array_equal(result(path), X + BLOCKS)
    (note,) = caplog.messages
    assert re.search(r"line 7: .*filters=2 is used, as in Darknet, and line 11 is ignored", note)


YOLO = "[conv]\nfilters=6\n[yolo]\nclasses=1\n"
PADDING = 'attr {\n    key: "padding"'


@pytest.mark.parametrize(
    ("suffix", "old", "new", "words"),
    [
        ("cfg", "filters=2", "filters=2\nstride=1 1", "line 8: .*stride=1 1 must be a number"),
        ("cfg", "filters=2", "filters＝2", "line 7: .*and not 'filters＝2'"),
        ("cfg", "width=2", "width=2\nletterbox=1", "line 4: .*write letter_box"),
        ("cfg", "channels", "Channels", "line 4: .*write channels"),
        ("cfg", "[dropout]", f"{YOLO}anchors=1,08,1,19", "has 4 numbers.*point in each decimal"),
        ("cfg", "[dropout]", f"{YOLO}anchors=1,1\nscale_x_y=1,05", "1,05 .*with a point"),
        ("cfg", "[dropout]", "[max]\n[max]\n[sam]\nfrom=0,1", "from=0,1 must be one whole number"),
        ("prototxt", '"ReLU"', '"ReLU" relu_param { negative_slope: 0,1 }', "line 3.*a point"),
        ("prototxt", "num_output:", "num_output：", "line 2.*'：' outside quotes"),
        ("prototxt", '"ReLU"', "“ReLU”", "line 3.*'“' outside quotes"),
        ("prototxt", "num_output: 2", "num_output: 2 num_output: 3", "must be given once"),
        (
            "prototxt",
            '"ReLU"',
            '"Pooling" pooling_param { kernel_size: 1 stride: 1 stride: 2 }',
            "line 3.*stride must be given once",
        ),
        (
            "prototxt",
            "\n",
            '\nlayer { type: "Input" top: "z" transform_param { mean_value: 9 } }',
            "line 2.*transform_param is not supported",
        ),
        ("pbtxt", 's: "SAME"', "f: 0,5", r"line \d+.*a point"),
        ("pbtxt", 's: "SAME"', 's: "SAME" s: "VALID"', r"line \d+.*multiple"),
        ("pbtxt", 'op: "Relu"', 'op: "Relu" op: "Tanh"', r"line \d+.*multiple"),
        ("pbtxt", PADDING, 'atr {\nkey: "padding"', r'line \d+.*no field named "atr"'),
        ("pbtxt", PADDING, f'{PADDING} value {{ s: "VALID" }} }} {PADDING}', "values of 'padding'"),
        ("pbtxt", PADDING, f'attr {{ key: "dilation" }} {PADDING}', "'Conv2D_2'.*'dilation'"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_what_could_be_misread_is_refused_with_its_cause(suffix, old, new, words, tmp_path):
    with pytest.raises(convloom.Error, match=rf"net\.{suffix}.*{words}"):
        convloom.load(edited(suffix, tmp_path, old, new))
