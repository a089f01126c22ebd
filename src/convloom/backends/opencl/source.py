"""Wraps a kernel's body in OpenCL C."""

from __future__ import annotations

from convloom.backends.shaders.launch import LOCAL_FLOATS, Launch, Traits

_COMMON = """
#define UNIFORM(at) uniforms[at]
#define INT(at) tables[at]
#define FLOAT(at) as_float(tables[at])
#define SPLAT(type, value) ((type)(value))
#define CHOOSE(condition, yes, no) ((condition) ? (yes) : (no))
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE)
#define power pow
"""
_FLOAT_STORAGE = """
typedef float stored;
#define X(at) x[at]
#define Y(at) y[at]
#define W(at) weights[at]
#define W4(at) (((__global const float4 *)weights)[at])
#define PUT(at, value) out[at] = (value)
"""
# These conversions need no extension.
_HALF_STORAGE = """
#define HALF_STORAGE
typedef ushort stored;
#define X(at) vload_half(at, (__global const half *)x)
#define Y(at) vload_half(at, (__global const half *)y)
#define W(at) vload_half(at, (__global const half *)weights)
#define W4(at) vload_half4(at, (__global const half *)weights)
#define PUT(at, value) vstore_half(value, at, (__global half *)out)
"""
_HALF_ARITHMETIC = """
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#define HALF_X(at) (((__global const half *)x)[at])
#define HALF_W(at) (((__global const half *)weights)[at])
#define HALF_W4(at) (((__global const half4 *)weights)[at])
"""
# On a CPU, each work item takes an equal run of the items: so few work items mean few threads.
_RUN_OF_ITEMS = """
long id = get_global_id(0), workers = get_global_size(0);
for (int i = items * id / workers, end = items * (id + 1) / workers; i < end; i++)
"""
_ONE_ITEM = """
int i = get_global_id(0);
if (i < items)
"""


def program_source(launch: Launch, traits: Traits) -> str:
    """A program with the one kernel `compute`."""
    return f"""{_COMMON}
{_HALF_STORAGE if traits.storage.itemsize == 2 else _FLOAT_STORAGE}
{_HALF_ARITHMETIC if traits.half_arithmetic else ""}
{launch.functions}
__kernel void compute(__global const stored *x, __global const stored *y, __global stored *out,
                      __global const stored *restrict weights, __global const int *restrict tables,
                      __constant int *uniforms) {{
x += UNIFORM(0), y += UNIFORM(1), out += UNIFORM(2);
{f"__local float parts[{LOCAL_FLOATS}];" if launch.shares_memory else ""}
{launch.declarations(specialised=not traits.is_cpu)}
{_RUN_OF_ITEMS if traits.is_cpu else _ONE_ITEM} {{
{launch.body}
}}
}}
"""
