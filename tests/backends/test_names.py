"""A layer's name never reaches a kernel's source, a command line or another runtime's graph."""

import subprocess
from dataclasses import replace

import pytest
from support.backend_cases import CASES
from support.compare import random_inputs, relative_error

import convloom
from convloom.backends import FOLDERS, Options
from convloom.backends.opencl.source import program_source
from convloom.backends.openvino.translate import translate
from convloom.backends.shaders.launch import Traits
from convloom.backends.shaders.target import open_on
from convloom.backends.vulkan.source import shader_source
from convloom.graph.core import Graph
from convloom.graph.execute import execute

MARK = "planted"


def hostile(graph):
    def new(name):
        return f'{name}/{MARK}"; */ }} $(exit) \\\n#error 层'

    nodes = tuple(
        replace(
            node, name=new(node.name), inputs=(*map(new, node.inputs),), output=new(node.output)
        )
        for node in graph.nodes
    )
    inputs = {new(name): tensor for name, tensor in graph.inputs.items()}
    return Graph(inputs, nodes, (*map(new, graph.outputs),))


class Recorder:
    """A device that only keeps the source of each launch, in both languages."""

    def __init__(self, lanes):
        self.traits = Traits("recorder", lanes > 1, 1 << 30, 1 << 30, 64, lanes=lanes)
        self.sources = []

    def upload(self, values):
        return values

    def bind(self, launch, tensors, weights):
        self.sources += program_source(launch, self.traits), shader_source(launch, 64)


@pytest.mark.parametrize("lanes", [1, 8])
def test_no_shader_depends_on_a_name(lanes):
    plain, renamed = Recorder(lanes), Recorder(lanes)
    for graph in CASES.values():
        open_on(plain, graph, Options("opencl"))
        open_on(renamed, hostile(graph), Options("opencl"))
    assert plain.sources == renamed.sources and len(plain.sources) > len(CASES)


def test_openvino_is_told_no_name():
    graph = hostile(CASES["residual then activation"])
    model = translate(graph, graph.nodes, list(graph.inputs), graph.outputs)
    names = [op.get_friendly_name() for op in model.get_ops()]
    assert names and not any(MARK in name for name in names)


@pytest.mark.parametrize("backend", FOLDERS)
def test_any_name_runs_and_reaches_no_command(backend, monkeypatch):
    commands, start = [], subprocess.Popen.__init__
    monkeypatch.setattr(
        subprocess.Popen,
        "__init__",
        lambda *a, **k: (commands.append((a[1:], k)), start(*a, **k))[1],
    )
    graph = hostile(CASES["residual then activation"])
    x, (name,) = random_inputs(graph), graph.outputs
    with convloom.Session(convloom.Model(graph), backend) as session:
        assert relative_error(session.run(x)[name], execute(graph, x)[name]) < 2e-3
    assert MARK not in repr(commands)
