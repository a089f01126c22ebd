"""Wraps a kernel's body in GLSL."""

from __future__ import annotations

from convloom.backends.shaders.launch import LOCAL_FLOATS, Launch

MOST_UNIFORMS = 64

# Inputs are writable because they may lie in the output's buffer, and wgpu allows a buffer one
# kind of use in a dispatch. GLSL leaves `pow` undefined unless its base is positive.
_PRELUDE = f"""
layout(binding = 0) buffer XBlock {{ float x_values[]; }};
layout(binding = 1) buffer YBlock {{ float y_values[]; }};
layout(binding = 2) buffer OutBlock {{ float out_values[]; }};
layout(binding = 4) readonly buffer TableBlock {{ int tables[]; }};
layout(binding = 5) uniform UniformBlock {{ ivec4 uniforms[{MOST_UNIFORMS // 4}]; }};
#define UNIFORM(at) uniforms[(at) / 4][(at) % 4]
#define X(at) x_values[x_offset + (at)]
#define Y(at) y_values[y_offset + (at)]
#define W(at) weights[at]
#define W4(at) weights[at]
#define PUT(at, value) out_values[out_offset + (at)] = (value)
#define INT(at) tables[at]
#define FLOAT(at) intBitsToFloat(tables[at])
#define SPLAT(type, value) type(value)
#define CHOOSE(condition, yes, no) mix(no, yes, condition)
#define BARRIER barrier
#define float4 vec4
#define as_float intBitsToFloat
#define fabs abs
#define rint roundEven
#define isnan(v) ((floatBitsToInt(v) & 0x7fffffff) > 0x7f800000)
#define isinf(v) ((floatBitsToInt(v) & 0x7fffffff) == 0x7f800000)
float power(float a, float b) {{
    if (b == 0.0) return 1.0;
    if (a == 0.0) return b > 0.0 ? 0.0 : intBitsToFloat(0x7f800000);
    float size = pow(abs(a), b);
    if (a > 0.0) return size;
    if (b != floor(b)) return intBitsToFloat(0x7fc00000);
    return b == 2.0 * floor(b / 2.0) ? size : -size;
}}
"""


def shader_source(launch: Launch, group_size: int) -> str:
    """A GLSL compute shader. Its dispatch may be 2D, since each dimension has a limited size.

    It is specialised, since llvmpipe computes every side of a branch.
    """
    weight = "vec4" if "W4(" in launch.body else "float"
    return f"""#version 450
layout(local_size_x = {group_size}) in;
layout(binding = 3) readonly buffer WeightBlock {{ {weight} weights[]; }};
{_PRELUDE}
{f"shared float parts[{LOCAL_FLOATS}];" if launch.shares_memory else ""}
{launch.functions}
void main() {{
int x_offset = UNIFORM(0), y_offset = UNIFORM(1), out_offset = UNIFORM(2);
{launch.declarations(specialised=True)}
int i = int(gl_GlobalInvocationID.y * gl_NumWorkGroups.x * {group_size}u + gl_GlobalInvocationID.x);
if (i >= items) return;
{launch.body}
}}
"""
