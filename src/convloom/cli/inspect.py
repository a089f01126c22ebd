"""`convloom inspect`."""

from __future__ import annotations

import logging
from dataclasses import asdict
from typing import Any

from convloom.api.loading import load
from convloom.api.model import Model
from convloom.api.upgrading import with_current_instructions
from convloom.boards import load_board
from convloom.cli.console import Right, say, say_json, say_table
from convloom.cli.options import LoadFlags
from convloom.cli.summaries import say_host_work
from convloom.cli.text import counted, shell_path, size
from convloom.contract.capabilities import ALL_CAPABILITIES, capabilities_of
from convloom.contract.hardware import Board
from convloom.errors import Error, UsageError
from convloom.partition import partition
from convloom.passes.memory import plan_memory
from convloom.quantize.stripping import strip_fake_quantization
from convloom.runtime.driver import region_bytes
from convloom.runtime.program import Program

_log = logging.getLogger("convloom")


def inspect(
    source: str, flags: LoadFlags, board_name: str | None, disassemble: bool, as_json: bool
) -> None:
    """Describes a model or a program."""
    board = None if board_name is None else load_board(board_name)
    network = load(source, **asdict(flags))
    if isinstance(network, Program):
        _check_board(source, network, board)
        network, board = with_current_instructions(network), network.board
    elif disassemble:
        raise UsageError(f"{source} is a model, and has no instructions yet: compile it first")
    facts = _describe(network, board)
    if board is not None and not isinstance(network, Program):
        facts |= _estimated(network, board)
    if disassemble and isinstance(network, Program):
        facts["instructions"] = [
            line
            for number, segment in enumerate(network.segments)
            for line in (f"; segment {number}", *segment.disassemble())
        ]
    if as_json:
        say_json(facts)
    elif disassemble:
        for line in facts["instructions"]:
            say(line)
    else:
        _say(network, facts)


def _check_board(source: str, program: Program, board: Board | None) -> None:
    if board is None or board.accelerator == program.board.accelerator:
        return
    needed, offered = asdict(program.board.accelerator), asdict(board.accelerator)
    differences = (f"{k} {needed[k]}, not {offered[k]}" for k in needed if needed[k] != offered[k])
    raise UsageError(
        f"{source} was compiled for {program.board.name}, and needs {'; '.join(differences)}. "
        f"For {board.name}, run: convloom compile {shell_path(source)} --board BOARD -o NET.loom"
    )


def _describe(network: Model | Program, board: Board | None) -> dict[str, Any]:
    if isinstance(network, Program):
        kind, graph = "program", network.graph
        reasons, on_host = network.host_reasons, {node.name for node in network.host_nodes}
    else:
        # A quantized file's rounding becomes the scales of its program, and is no layer there.
        kind, graph = "model", strip_fake_quantization(network.graph, {})[0]
        able = capabilities_of(board.accelerator) if board else ALL_CAPABILITIES
        reasons = partition(graph, able).host_reasons
        on_host = set(reasons)
    memory = plan_memory(graph)
    layers: list[dict[str, Any]] = [
        {
            "name": node.name,
            "op": type(node.op).__name__,
            "inputs": node.inputs,
            "output": node.output,
            "shape": graph.types[node.output].shape,
            "dtype": graph.types[node.output].dtype,
            "macs": graph.macs(node),
            "runs_on": "host" if node.name in on_host else "accelerator",
        }
        for node in graph.nodes
    ]
    facts: dict[str, Any] = {
        "kind": kind,
        "inputs": {name: tensor.shape for name, tensor in graph.inputs.items()},
        "outputs": {name: graph.types[name].shape for name in graph.outputs},
        "layers": layers,
        "macs": sum(layer["macs"] for layer in layers),
        "activation_bytes": memory.activation_bytes,
        "activation_bytes_without_reuse": memory.activation_bytes_without_reuse,
        "host_ops": [type(node.op).__name__ for node in graph.nodes if node.name in on_host],
        "host_reasons": reasons,
        "preprocess": asdict(network.preprocess) if network.preprocess else None,
        "head": network.postprocess.name if network.postprocess else None,
    }
    if board is not None:
        macs = sum(graph.macs(node) for node in graph.nodes if node.name not in on_host)
        facts |= {"board": board.name, "least_cycles": -(-macs // board.accelerator.macs_per_cycle)}
    if isinstance(network, Program):
        facts["precision"] = network.precision
        facts["segments"] = len(network.segments)
        facts["dram_bytes"] = sum(sum(region_bytes(each).values()) for each in network.segments)
    return facts


def _estimated(model: Model, board: Board) -> dict[str, Any]:
    """A model that the board cannot take is still described, with a warning."""
    from convloom.api.estimating import estimate  # A board that runs programs has no compiler.

    try:
        found = estimate(model, board)
    except Error as error:
        _log.warning("there is no estimate, since the model will not compile: %s", error)
        return {}
    return {
        "segments": found.segments,
        "estimated_cycles": found.cycles,
        "estimated_milliseconds": found.cycles / board.clock_mhz / 1000,
        "estimated_precision": "int8",
    }


def _say(network: Model | Program, facts: dict[str, Any]) -> None:
    graph, after = network.graph, network.postprocess
    say_table(
        ["layer", "operator", "result", Right("MACs"), "runs on"],
        (
            [
                layer["name"]
                + ("" if layer["output"] == layer["name"] else f" -> {layer['output']}"),
                layer["op"],
                str(graph.types[layer["output"]]),
                f"{layer['macs']:,}" if layer["macs"] else "",
                layer["runs_on"],
            ]
            for layer in facts["layers"]
        ),
    )
    say()
    for title, names in (("Inputs", graph.inputs), ("Outputs", graph.outputs)):
        say(f"{title}: {', '.join(f'{name} {graph.types[name]}' for name in names)}")
    say(f"Pre-processing: {network.preprocess or 'not known (see --preprocess)'}")
    classes = f", {after.classes} classes" if after and after.classes else ""
    say(f"Head: {after.name if after else 'not known (see --head)'}{classes}")
    say(f"Work: {counted(len(graph.nodes), 'layer')}, {facts['macs']:,} MACs")
    say(
        f"Activations: {size(facts['activation_bytes'])} with memory reuse, "
        f"{size(facts['activation_bytes_without_reuse'])} without"
    )
    if "board" in facts:
        say(f"On {facts['board']}: at least {facts['least_cycles']:,} cycles, at the array's peak")
    if "estimated_cycles" in facts:
        say(
            f"Estimate in int8: {counted(facts['segments'], 'segment')}, about "
            f"{facts['estimated_cycles']:,} cycles, {facts['estimated_milliseconds']:.1f} ms, "
            "without the host's work"
        )
        say("  Where int8 is poor, compile widens layers, which can take several times as long.")
    if isinstance(network, Program):
        say(
            f"Program: {network.precision}, {counted(facts['segments'], 'segment')}, "
            f"{size(facts['dram_bytes'])} of DRAM"
        )
    say_host_work(graph, facts["host_reasons"])
