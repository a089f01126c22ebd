"""`--backend board` over Etherbone, against a simulated SoC on a loopback address."""

import json
import signal
import socket
import subprocess
import sys
import threading
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from support.head_networks import few_boxes, image, network
from support.predictions import assert_same_json

import convloom
from convloom.errors import DeviceError, UsageError
from convloom.soc import memory_map, network_link
from convloom.soc.memory_map import Mailbox, Operation
from convloom.soc.network_link import NetworkLink, parse_address
from convloom.soc.simulation.machine import SimulatedSoc
from convloom.soc.simulation.server import listen, serve

COMMAND = sys.executable, "-m", "convloom"


def free_address():
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.2:{probe.getsockname()[1]}"


class LossySoc(SimulatedSoc):
    """Loses the datagrams for which `loses` is true."""

    loses = staticmethod(lambda datagram: False)

    def send(self, datagram):
        if not self.loses(datagram):
            super().send(datagram)


@pytest.fixture
def served(board):
    soc, stop = LossySoc(board), threading.Event()
    soc.address = free_address()
    with listen(soc.address) as wire:
        thread = threading.Thread(target=serve, args=(soc, wire, stop))
        thread.start()
        yield soc
        stop.set()
        thread.join()
    soc.close()


def test_the_commands_load_a_program_and_frames(board, tmp_path):
    program, address = network("yolo", "int8", board="ecpix-5"), free_address()
    program.save(tmp_path / "net.loom")
    for seed in (1, 2):
        Image.fromarray(image(seed)).save(tmp_path / f"{seed}.png")
    threshold = min(few_boxes(program, image(seed))["threshold"] for seed in (1, 2))

    def run(*where):
        line = [
            *COMMAND,
            "run",
            "net.loom",
            "1.png",
            "2.png",
            "--threshold",
            str(threshold),
            "--json",
        ]
        line += ["--backend", *where]
        done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)["results"]

    line = [*COMMAND, "simulate", "--board", "ecpix-5", "--address", address]
    with subprocess.Popen(line, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout.readline().endswith(f"--device {address}\n")
            found = run("board", "--device", address)
        finally:
            server.send_signal(signal.SIGINT)
    assert server.returncode == 0
    assert all(each.pop("cycles") and each["boxes"] for each in found)
    assert_same_json(found, run("reference"))


def test_sessions_share_an_soc_and_one_for_another_design_is_refused(served):
    programs = [network(name, "int8", board="ecpix-5") for name in ("text", "raw")]
    first, second = (convloom.Session(p, "board", device=served.address) for p in programs)
    other = replace(programs[0].board.accelerator, lanes=2)
    stranger = replace(programs[0], board=replace(programs[0].board, accelerator=other))
    with pytest.raises(DeviceError, match="lanes is 4, not 2"):
        convloom.Session(stranger, "board", device=served.address)
    link = first._engine.link
    for session in (first, second):
        expected = convloom.Session(session.network, "reference").predict(image(1))
        assert_same_json(session.predict(image(1)).to_json(), expected.to_json())
    first.close()
    second.close()
    assert not link._taken and not NetworkLink._open


def test_lost_writes_are_sent_again_and_a_takeover_is_noticed(served):
    link = NetworkLink.connect(served.address, lambda: bytes(4))
    content, count = np.random.default_rng(0).integers(0, 256, 5001, np.uint8), iter(range(1 << 30))
    try:
        is_write = lambda datagram: datagram[10] > 0  # noqa: E731
        served.loses = lambda datagram: is_write(datagram) and next(count) in (2, 5, 12)
        link.put(memory_map.BUFFERS, content)
        assert next(count) > 12
        np.testing.assert_array_equal(link.get(memory_map.BUFFERS + 1, 5000), content[1:])
        served.loses = lambda datagram: len(datagram) > 500
        with pytest.raises(DeviceError, match="arrived damaged 3 times"):
            link.put(memory_map.BUFFERS, content[::-1])
        link._bridge.write(memory_map.MAILBOX + 4 * Mailbox.OWNER, link._owner + 1)
        with pytest.raises(DeviceError, match="taken over by another program"):
            link.operate(Operation.SUM, memory_map.BUFFERS, 0)
    finally:
        link.close()


def test_an_soc_that_is_silent_or_absent_is_an_error(board, monkeypatch):
    monkeypatch.setattr(network_link, "_TIMEOUT_SECONDS", 0.01)
    program, address = network("logits", "int8", board="ecpix-5"), free_address()
    with listen(address), pytest.raises(DeviceError, match=r"does not answer \(timed out\)"):
        convloom.Session(program, "board", device=address)
    with pytest.raises(DeviceError, match=r"does not answer \(Connection refused\)"):
        convloom.Session(program, "board", device=address)


@pytest.mark.parametrize("text", ["", "ecpix", "1.2.3", "1.2.3.4:", "1.2.3.4:0", "1.2.3.4:65536"])
def test_an_address_that_is_none_is_refused(text):
    with pytest.raises(UsageError, match="is no address of an SoC"):
        parse_address(text)


@pytest.mark.parametrize("text", ["0.0.0.0", "127.0.0.1"])
def test_the_simulation_answers_only_on_a_loopback_address_of_its_own(text):
    assert parse_address(f" {text} ") == (text, 1234)
    with pytest.raises(UsageError, match="needs a loopback address"):
        listen(text)
