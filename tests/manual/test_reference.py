"""The reference pages name all that the product offers, and nothing else."""

import ast
import inspect
import json
import re
from importlib import metadata

import pytest
from support import manual
from support.manual import EXAMPLE_PAGES, PAGES, ROOT
from typer.main import get_command

import convloom
from convloom.cli.main import app, main

COMMANDS = get_command(app).commands
REFERENCE = "docs/commands.md"
GROUPS = {"MODEL-FLAGS": "Model flags", "BACK-END-FLAGS": "Back-end flags"}
OTHER_TOOLS = ("verilator", "pip", "python", "pytest", "make", "git", "dask", "mypy", "pkg-config")


def flags_in(text):
    return set(re.findall(r"(?<![\w-])(?:--[a-z][a-z-]*|-o\b)", text))


def flags_of(name):
    options = (each for each in COMMANDS[name].params if each.param_type_name == "option")
    return {flag for option in options for flag in (*option.opts, *option.secondary_opts)}


def test_each_command_has_a_section():
    listed = re.findall(r"^### (\S+)$", manual.section(REFERENCE, "Commands"), re.MULTILINE)
    assert sorted(listed) == sorted(COMMANDS)


@pytest.mark.parametrize("name", COMMANDS)
def test_a_synopsis_has_just_the_commands_flags(name):
    synopsis = re.search(r"```text\n(.*?)```", manual.section(REFERENCE, name), re.DOTALL)[1]
    stated = flags_in(synopsis) | {"--json"}
    for word, title in GROUPS.items():
        if word in synopsis:
            stated |= flags_in(" ".join(manual.first_cells(manual.section(REFERENCE, title))))
    assert synopsis.split()[:2] == ["convloom", name]
    assert stated | ({"--output"} if "-o" in stated else set()) == flags_of(name)


@pytest.mark.parametrize("page", PAGES + EXAMPLE_PAGES)
def test_a_flag_in_the_text_exists(page):
    known = {"--help", "--version"}.union(*map(flags_of, COMMANDS))
    scripts = [*ROOT.glob("benchmarks/*.py"), *ROOT.glob("examples/**/*.py")]
    for script in (*scripts, ROOT / "tests/conftest.py"):
        known.update(re.findall(r'add_?(?:argument|option)\(\s*"(--[\w-]+)', script.read_text()))
    for span in manual.code_spans(page):
        words = span.split()
        if words[0] == "convloom" and words[1:] and not words[1].startswith("-"):
            assert flags_in(span) <= flags_of(words[1]), span
        elif words[0] not in OTHER_TOOLS:
            assert flags_in(span) <= known, span


def keys_within(value):
    if isinstance(value, dict):
        return set(value).union(*map(keys_within, value.values()))
    return set().union(*map(keys_within, value)) if isinstance(value, list) else set()


@pytest.mark.parametrize(
    "lines",
    [
        ["inspect net.loom", "inspect net.onnx --board pynq-z2"],
        ["compile net.onnx --std 255 --board pynq-z2 --calibration images -o net.loom"],
        [
            "run net.loom cat.jpg",
            "run yolo-fastest-1.1.cfg cat.jpg",
            "run net.loom cat.jpg --head raw",
        ],
        ["eval net.loom images --threads 1", "eval yolo-fastest-1.1.cfg val --threads 1"],
        ["profile net.loom --backend sim"],
        ["explore net.loom --board pynq-z2 --trials 1 --threads 1"],
        ["hardware --board pynq-z2 -o design"],
        ["export net.loom -o firmware"],
        ["doctor"],
    ],
    ids=lambda lines: lines[0].split()[0],
)
def test_the_json_keys_of_the_table_are_printed(lines, readers_folder, capsys):
    printed = set()
    for line in lines:
        with pytest.raises(SystemExit):
            main([*line.split(), "--json"])
        printed |= keys_within(json.loads(capsys.readouterr().out))
    row = re.search(rf"^\| `{line.split()[0]}`.*? \| (.*)", manual.section(REFERENCE, "JSON"), re.M)
    stated = set(re.findall(r"\w+", " ".join(re.findall(r"`(.*?)`", row[1]))))
    assert len(stated) > 1 and stated - printed == set()


def test_the_public_names_are_those_that_are_listed():
    listed = re.findall(r"`(\w+)`", manual.section(REFERENCE, "Python API").split("\n\n")[0])
    assert sorted(listed) == sorted([*convloom.__all__, "dnn"])
    assert all(getattr(convloom, name) for name in listed)


def parameters_of(function):
    """As the manual writes them, without types and defaults."""
    signature = inspect.signature(function)
    bare = (p.replace(annotation=p.empty, default=p.empty) for p in signature.parameters.values())
    bare = [each for each in bare if each.name != "self"]
    return str(signature.replace(parameters=bare, return_annotation=signature.empty))


@pytest.mark.parametrize("name", ["load", "compile", "Session", "finetune", "register_layer"])
def test_a_signature_is_the_functions(name):
    section = manual.section(REFERENCE, f"convloom.{name}")
    stated = re.search(rf"```text\n{name}(.*?)```", section, re.DOTALL)[1]
    assert " ".join(stated.split()) == parameters_of(getattr(convloom, name))


def test_the_members_are_those_of_the_classes(readers_folder):
    model, program = convloom.load("net.onnx"), convloom.load("net.loom")
    with convloom.Session(program) as session:
        for owner in (model, program, session):
            section = manual.section(REFERENCE, f"convloom.{type(owner).__name__}")
            table = section.partition("| member")[2]
            members = [cell.partition("(") for cell in manual.first_cells(table.split("\n\n")[0])]
            assert members and all(hasattr(owner, name) for name, _, _ in members)
            for name, bracket, rest in members:
                assert not bracket or bracket + rest == parameters_of(getattr(owner, name))
        assert {name for name, _, _ in members} == {name for name in dir(session) if name[0] != "_"}


def test_the_extras_are_those_of_the_table():
    listed = manual.first_cells(manual.section("docs/installation.md", "Extras"))
    assert sorted(listed) == sorted(metadata.metadata("convloom").get_all("Provides-Extra"))


def test_the_environment_variables_are_those_of_the_table():
    listed = manual.first_cells(manual.section("docs/installation.md", "Environment variables"))
    code = "".join(path.read_text("utf-8") for path in ROOT.glob("src/convloom/**/*.py"))
    assert {name for name in listed if "CONVLOOM" in name} == set(
        re.findall(r'"(CONVLOOM_\w+)"', code)
    )


def test_the_messages_that_troubleshooting_quotes_are_in_the_source():
    trees = (ast.parse(path.read_text("utf-8")) for path in ROOT.glob("src/convloom/**/*.py"))
    nodes = (node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Constant))
    texts = "\n".join(node.value for node in nodes if isinstance(node.value, str))
    quoted = re.findall(r"^> (.+)", manual.source("docs/troubleshooting.md"), re.MULTILINE)
    assert quoted and [each for each in quoted if each not in texts] == []


def test_no_page_installs_convloom_by_its_name():
    """It is not on PyPI, where the name could be anyone's."""
    for page in PAGES + EXAMPLE_PAGES:
        assert not re.search(
            r"pip install .?convloom(\[[\w,]*\])?(?![-\w\[]| @)", manual.source(page)
        )


def test_the_readmes_figures_are_the_benchmarks():
    figures, measured = manual.section("README.md", "Figures"), manual.source("docs/benchmarks.md")
    networks = re.search(r"^\| board \| DSPs \| (.*) \|$", figures, re.M)[1].split(" | ")
    rows = re.findall(r"^\| `(\S+)`.*? \| [\d,]+ \| (.*)$", figures, re.M)
    assert len(rows) == 3
    for board, cells in rows:
        for network, pair in zip(networks, re.findall(r"(\S+) \((\S+) ms", cells), strict=False):
            row = re.search(rf"`{board}` \| {network} \| int8 \| ([\d,]+) \| ([\d.]+)", measured)
            exact = int(row[1].replace(",", "")) / 1e6, float(row[2])
            digits = (len(text.partition(".")[2]) for text in pair)
            assert list(map(round, exact, digits)) == list(map(float, pair))
