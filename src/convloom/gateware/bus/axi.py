"""AXI ports, as the master sees them."""

from __future__ import annotations

from typing import Any

from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from convloom.contract import registers
from convloom.contract.hardware import Accelerator

_INCREMENTING = 1
_BUFFERABLE_AND_MODIFIABLE = 0b0011


def _address_channel(prefix: str, accelerator: Accelerator) -> dict[str, Any]:
    widths = {"addr": accelerator.address_bits, "len": 8, "size": 3, "burst": 2, "cache": 4}
    members = {name: Out(bits) for name, bits in widths.items()}
    members |= {"prot": Out(3), "valid": Out(1), "ready": In(1)}
    return {prefix + name: member for name, member in members.items()}


def _read_data(data_bits: int) -> dict[str, Any]:
    return {"rdata": In(data_bits), "rresp": In(2), "rvalid": In(1), "rready": Out(1)}


def _write_data(data_bits: int) -> dict[str, Any]:
    data = {"wdata": Out(data_bits), "wstrb": Out(data_bits // 8), "wvalid": Out(1)}
    return data | {"wready": In(1), "bresp": In(2), "bvalid": In(1), "bready": Out(1)}


def read_port(accelerator: Accelerator) -> wiring.Signature:
    """The two read channels."""
    data = _read_data(8 * accelerator.port_bytes)
    return wiring.Signature(_address_channel("ar", accelerator) | data | {"rlast": In(1)})


def write_port(accelerator: Accelerator) -> wiring.Signature:
    """The three write channels."""
    data = _write_data(8 * accelerator.port_bytes)
    return wiring.Signature(_address_channel("aw", accelerator) | data | {"wlast": Out(1)})


def lite_port() -> wiring.Signature:
    """AXI4-Lite."""
    members = _read_data(32) | _write_data(32)
    for prefix in ("ar", "aw"):
        members[prefix + "addr"] = Out(registers.ADDRESS_BITS)
        members[prefix + "valid"] = Out(1)
        members[prefix + "ready"] = In(1)
    return wiring.Signature(members)


def fixed_attributes(port: Any, prefix: str, accelerator: Accelerator) -> list[Any]:
    """Assignments for the signals of an address channel that never change."""
    return [
        getattr(port, prefix + "size").eq(exact_log2(accelerator.port_bytes)),
        getattr(port, prefix + "burst").eq(_INCREMENTING),
        getattr(port, prefix + "cache").eq(_BUFFERABLE_AND_MODIFIABLE),
    ]
