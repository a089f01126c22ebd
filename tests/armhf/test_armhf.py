"""A board's Python gives what the host's gives: 32-bit ARM, where NumPy's integer has 32 bits.

The host writes each program, so that it holds the int64 arrays that a workstation stores.
"""

import json
import threading
from contextlib import contextmanager, suppress
from functools import partial
from multiprocessing import Pipe
from pathlib import Path

import numpy as np
import pytest
from support import armhf_jobs as jobs
from support import cpu_cases
from support.backend_cases import CASES
from support.board import SLICE_CYCLES
from support.compare import random_inputs
from support.integer_networks import TINY, attention_network, random_network
from support.onnx_files import node, save_model
from support.toys import save_image, square_detector, squares

import convloom
from convloom.boards import load_board
from convloom.compiler import compile_graph
from convloom.graph.ops.layout import Gather
from convloom.graph.ops.resize import Resize
from convloom.runtime.loom.schema import OPERATORS
from convloom.runtime.program import Program
from convloom.simulation.rtl import device as rtl_device
from convloom.zoo.seeded import write_seeded_weights

BOARD = load_board("pynq-z2")
RELEASED = Path(__file__).parents[1] / "released/format-1"
PREDICTIONS = json.loads((RELEASED / "predictions.json").read_bytes())
BRANCHING_CFG = """[net] height=16 width=16 channels=3
[convolutional] batch_normalize=1 filters=8 size=3 pad=1 activation=leaky
[convolutional] filters=8 groups=8 size=3 pad=1 activation=swish
[shortcut] from=-2
[maxpool] size=2 stride=2
[upsample] stride=2
[route] layers=-1,0
[reorg] stride=2
[convolutional] filters=6 size=1 activation=linear
"""


def assert_same(found, expected, where="result"):
    """Integers and text exactly, and floats to the rounding of another processor."""
    if isinstance(expected, dict):
        assert list(found) == list(expected), where
        for key, each in expected.items():
            assert_same(found[key], each, f"{where}[{key!r}]")
    elif isinstance(expected, list | tuple):
        assert len(found) == len(expected), where
        for at, each in enumerate(expected):
            assert_same(found[at], each, f"{where}[{at}]")
    elif isinstance(expected, np.ndarray) and expected.dtype.kind == "f":
        slack = 2e-5 * np.abs(expected[np.isfinite(expected)]).max(initial=0)
        np.testing.assert_allclose(found, expected, 0, slack, err_msg=where, strict=True)
    elif isinstance(expected, np.ndarray):
        np.testing.assert_array_equal(found, expected, where, strict=True)
    else:
        assert found == (
            pytest.approx(expected, abs=1e-4) if type(expected) is float else expected
        ), where


def store(name, program, inputs):
    program.save(f"{name}.loom")
    np.savez(f"{name}.npz", **inputs)


def operator_cases():
    cases = {name: (graph, random_inputs(graph)) for name, graph in CASES.items()}
    cases |= {f"integers {seed}": cpu_cases.integer_network(seed) for seed in range(24)}
    return cases | {f"conversions {bits}": cpu_cases.conversions(bits) for bits in (8, 16)}


def store_host_moves():
    """A program that resizes and gathers on the host, between two segments."""
    nodes = [
        node("Conv", ["x", "first"], ["a"]),
        node("Resize", ["a", "", "", "size"], ["b"], mode="cubic"),
        node("Gather", ["b", "columns"], ["c"], axis=3),
        node("Conv", ["c", "second"], ["y"]),
    ]
    normal = np.random.default_rng(0).standard_normal
    constants = {"first": normal((4, 3, 3, 3), "f"), "second": normal((5, 4, 1, 1), "f")}
    constants |= {"size": [1, 4, 9, 11], "columns": [10, 0, 3, 4]}
    path = save_model("moves.onnx", nodes, {"x": [1, 3, 8, 8]}, constants=constants)
    samples = list(normal((32, 1, 3, 8, 8), "f"))
    program = convloom.compile(convloom.load(path), BOARD, samples, precision="int8")
    assert {Resize, Gather} <= {type(each.op) for each in program.host_nodes}
    store("moves", program, {"x": samples[0]})


def store_detector():
    """`net.cfg`, `set/` with its labels, and the program `detector/net.loom`."""
    square_detector(Path("net.cfg"))
    for at in range(4):
        save_image(Path(f"set/{at}.png"), squares(red=(1, at), blue=(3, 5 - at)))
        rows = (0, at, 1), (1, 5 - at, 3)
        Path(f"set/{at}.txt").write_text(
            "".join(f"{c} {(x + 0.5) / 6} {(y + 0.5) / 4} {1 / 6} 0.25\n" for c, x, y in rows)
        )
    Path("detector").mkdir()
    convloom.compile("net.cfg", BOARD, "set", precision="int8").save("detector/net.loom")


@pytest.mark.parametrize("python", ["armhf"], indirect=True)
def test_the_python_is_a_32_bit_arm_one_and_counts_on_under_3_gigabytes(there):
    assert there(jobs.machine) == ("armv7l", "int32", True)


def test_every_operator_has_a_case():
    """A new operator needs a graph in `support.backend_cases`, or in `operator_cases`."""
    graphs = [graph for graph, _ in operator_cases().values()]
    graphs += [convloom.load(path).graph for path in RELEASED.glob("*.loom")]
    tried = {type(each.op) for graph in graphs for each in graph.nodes}
    assert {record.kind for record in OPERATORS} == tried


@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_operators(there, backend):
    for name, (graph, inputs) in operator_cases().items():
        store(name, Program(graph, BOARD, ()), inputs)
    expected = jobs.operators("reference")
    found = there(jobs.operators, backend)
    assert list(found) == list(expected)
    for name, tensors in found.items():
        assert tensors
        assert_same(tensors, {key: expected[name][key] for key in tensors}, name)


def test_sim_and_the_compiler(there):
    """The small design has addresses of 40 bits, and cuts its layers every way."""
    for seed, board in enumerate([TINY, TINY, BOARD, BOARD]):
        graph, x = (random_network, attention_network)[seed % 2](seed)
        store(seed, Program(graph, board, compile_graph(graph, board)), {"x": x})
    store_host_moves()
    assert_same(there(jobs.simulated), jobs.simulated())


@pytest.mark.parametrize("name", [*PREDICTIONS, "operators"])
def test_a_released_program_gives_what_it_gave(there, name):
    backends = "reference", "cpu", "sim"
    found = there(jobs.released, str(RELEASED), name, backends)
    assert tuple(found) == backends
    with np.load(RELEASED / f"{name}.npz") as arrays:
        recorded = {tuple(key.split(" ", 1)): arrays[key] for key in arrays if key != "input"}
    for backend, results in found.items():
        for (kind, key), expected in recorded.items():
            assert_same(results[kind][key], expected, f"{kind} {key} on {backend}")
        for kind, expected in PREDICTIONS.get(name, {}).items():
            assert_same(results[kind], expected, f"{kind} on {backend}")


def test_images_and_axes_whose_products_need_more_than_32_bits(there):
    random = np.random.default_rng(0)
    for height, width in ((75, 131), (9, 5), (2, 30_000)):
        save_image(Path(f"{height}.png"), random.integers(0, 256, (height, width, 3), np.uint8))
    assert_same(there(jobs.images), jobs.images())


@contextmanager
def served_rtl(addresses):
    """A descriptor on which `jobs.RemoteRtl` reaches an RTL whose memory has these addresses."""
    rtl, buffers, (ours, theirs) = rtl_device.RtlDevice(BOARD), {}, Pipe()
    rtl._addresses = addresses

    def allocate(size_bytes):
        buffer = rtl.allocate(size_bytes)
        buffers[buffer.address] = buffer
        return buffer.address

    def flush(address, content):
        buffers[address].array[:] = np.frombuffer(content, np.uint8)
        buffers[address].flush()

    def invalidate(address):
        buffers[address].invalidate()
        return buffers[address].array.tobytes()

    methods = {each.__name__: each for each in (rtl.read, rtl.write, rtl.wait)}
    methods |= {each.__name__: each for each in (allocate, flush, invalidate)}
    methods["free"] = lambda address: buffers.pop(address).free()

    def serve():
        with ours, suppress(EOFError, ConnectionError):
            while True:
                name, *arguments = ours.recv()
                ours.send(methods[name](*arguments))

    server = threading.Thread(target=serve)
    server.start()
    try:
        yield theirs.fileno()
    finally:
        theirs.close()
        server.join()
        rtl.close()


@pytest.mark.parametrize("kind", ["pynq", "linux"])
def test_the_board_back_end_with_memory_above_two_gigabytes(there, kind, monkeypatch):
    monkeypatch.setattr(rtl_device, "SLICE_CYCLES", SLICE_CYCLES)
    store_host_moves()
    store_detector()
    line = "run detector/net.loom set/1.png --backend"
    with served_rtl(range(0xF000_0000, 1 << 32)) as descriptor:
        arguments = descriptor, kind, f"{line} board"
        outputs, (status, printed) = there(jobs.on_board, *arguments, descriptors=[descriptor])
    assert_same(outputs["moves"]["y"], jobs.operators("reference")["moves"]["y"])
    ((_, expected),) = jobs.commands(f"{line} reference").values()
    assert status == 0, printed
    assert len(printed["results"][0]["boxes"]) == 2
    assert_same(printed["results"][0]["boxes"], expected["results"][0]["boxes"])


def test_commands(there):
    store_detector()
    lines = (
        "inspect detector/net.loom",
        "run net.cfg set/1.png",
        "run detector/net.loom set/1.png -o annotated",
        "run detector/net.loom set/2.png --backend sim",
        "profile detector/net.loom --backend sim",
        "eval detector/net.loom set --backend sim --threads 2",
    )
    found = there(jobs.commands, *lines)
    assert [status for status, _ in found.values()] == [0] * len(lines), found
    assert found[lines[-1]][1]["map50"] == 1
    expected = jobs.commands(*lines)
    for timed in (found, expected):
        del timed[lines[-2]][1]["host_ms"], timed[lines[-2]][1]["pace"]
    assert_same(found, expected)


def test_opencvs_interface(there):
    store_detector()
    arguments = "set/1.png", ["net.weights", "net.cfg"], ["detector/net.loom"]
    found = there(jobs.detections, *arguments)
    assert [sorted(classes) for classes, _, _ in found] == [[0, 1], [0, 1]]
    assert_same(found, jobs.detections(*arguments))


def test_a_program_that_is_quantized_there_is_as_good(there):
    """Float sums round differently there, so a weight or a scale may differ by a step."""
    Path("net.cfg").write_text(BRANCHING_CFG.replace(" ", "\n"))
    write_seeded_weights(Path("net.cfg"), Path("net.weights"))
    images = np.random.default_rng(0).integers(0, 256, (12, 16, 16, 3), np.uint8)
    for at, image in enumerate(images):
        save_image(Path(f"set/{at}.png"), image)
    line = "compile net.cfg --board pynq-z2 --calibration set -o {}.loom"
    for where, run in (("there", partial(there, jobs.commands)), ("here", jobs.commands)):
        ((status, printed),) = run(line.format(where)).values()
        assert status == 0, printed
    x, outputs = np.float32(images[:1].transpose(0, 3, 1, 2) / 255), []
    for name in ("net.cfg", "there.loom", "here.loom"):
        with convloom.Session(convloom.load(name), "reference") as session:
            outputs += session.run(x).values()
    exact, *rounded = outputs
    error_there, error_here = (np.linalg.norm(y - exact) / np.linalg.norm(exact) for y in rounded)
    assert error_there < 1.25 * error_here < 0.1


@pytest.mark.parametrize("python", ["armhf"], indirect=True)
def test_without_a_compiler_cpu_is_refused_and_the_advice_works(there):
    store_detector()
    line = "run detector/net.loom set/1.png"
    lines = line, f"{line} --backend reference"
    bare = {"CC": "no-such-compiler"}
    (status, message), (_, printed) = there(jobs.commands, *lines, **bare).values()
    assert status == 2 and "apt install gcc" in message and "--backend reference" in message
    assert_same(printed["results"], jobs.commands(line)[line][1]["results"])
