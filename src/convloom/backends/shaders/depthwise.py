"""The depthwise convolution: each work item makes a short column of one channel's pixels.

It reads each input once for all the kernel's rows. Neighbouring items take neighbouring columns, so
their reads coalesce.
"""

from __future__ import annotations

from functools import cache

from convloom.backends.shaders import activations
from convloom.backends.shaders.launch import picked


@cache
def body(rows: int, kernel_rows: int, stride: int) -> str:
    """The source for a column of so many `rows`. The kernel's rows are not dilated."""
    lines = [f"float w{k} = W(weight + {k} * kernel_columns + tap);" for k in range(kernel_rows)]
    for at in range((rows - 1) * stride + kernel_rows):
        inside = f"fits && first + {at} >= 0 && first + {at} < height"
        lines.append(f"float x{at} = {inside} ? X(start + {at} * width + column) : 0.0f;")
        lines += (
            f"sum{row} += w{at - row * stride} * x{at};"
            for row in range(rows)
            if 0 <= at - row * stride < kernel_rows
        )
    products, sums = "\n".join(lines), [f"sum{row}" for row in range(rows)]
    return f"""
int across = i % out_width, tile = i / out_width % tiles, plane = i / out_width / tiles;
int channel = plane % groups, first = tile * {rows * stride} - top;
int start = (plane * height + first) * width, weight = channel * {kernel_rows} * kernel_columns;
float offset = FLOAT(bias + channel), {", ".join(f"{name} = offset" for name in sums)};
for (int tap = 0; tap < kernel_columns; tap++) {{
    int column = across * stride_across - left + tap * dilation_across;
    bool fits = column >= 0 && column < width;
    {products}
}}
for (int at = 0; at < min({rows}, out_height - tile * {rows}); at++) {{
    int place = (plane * out_height + tile * {rows} + at) * out_width + across;
    {picked("value", "at", sums)}
    value = {activations.call("pre", "value", "channel")};
    if (residual != 0) value += Y(place);
    PUT(place, {activations.call("post", "value", "channel")});
}}
"""
