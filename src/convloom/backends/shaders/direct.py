"""The convolution for GPUs: each work item keeps a tile of channels by pixels in registers.

Neighbouring items take neighbouring pixels of the same channels, so their reads of the map
coalesce and their reads of the weights coincide. It is unrolled here, not left to the driver.
"""

from __future__ import annotations

from functools import cache

from convloom.backends.shaders import activations
from convloom.backends.shaders.launch import picked

_HALF_RUN = 16
"""Half-precision sums join the single-precision ones after this many products."""


@cache
def body(channels: int, pixels: int, half_arithmetic: bool) -> str:
    """The source for a tile of one channel, or of a multiple of four."""
    width = 1 if channels == 1 else 4
    suffix, lanes = ("", [""]) if width == 1 else ("4", [".x", ".y", ".z", ".w"])
    vectors = channels // width
    sums = [f"{v}_{p}" for v in range(vectors) for p in range(pixels)]
    real, into = ("half", "part") if half_arithmetic else ("float", "sum")
    read = "HALF_" if half_arithmetic else ""

    def each_pixel(text: str) -> str:
        return "\n".join(text.replace("#", str(p)) for p in range(pixels))

    def zeros(kind: str, name: str) -> str:
        return "\n".join(f"{kind}{suffix} {name}{s} = SPLAT({kind}{suffix}, 0.0f);" for s in sums)

    products = [each_pixel(f"{real} x# = inside# ? {read}X(at# + skip) : SPLAT({real}, 0.0f);")]
    for v in range(vectors):
        products.append(f"{real}{suffix} w{v} = {read}W{suffix}(weight + {v});")
        products.append(each_pixel(f"{into}{v}_# += w{v} * x#;"))
    step = "\n".join([*products, f"weight += {vectors};", "skip += height * width;"])
    loop = f"for (int c = 0; c < channels; c++) {{\n{step}\n}}"
    if half_arithmetic:
        joins = "\n".join(f"sum{s} += convert_float{suffix}(part{s});" for s in sums)
        loop = f"""for (int start = 0; start < channels; start += {_HALF_RUN}) {{
            {zeros("half", "part")}
            for (int c = start; c < min(start + {_HALF_RUN}, channels); c++) {{\n{step}\n}}
            {joins}
        }}"""
    starts = each_pixel(
        "int pixel# = min(tile + # * tiles, pixels - 1);"
        "int row# = pixel# / out_width * stride_down - top;"
        "int column# = pixel# % out_width * stride_across - left;"
    )
    taps = each_pixel(
        "int r# = row# + down, c# = column# + across;"
        "bool inside# = r# >= 0 && r# < height && c# >= 0 && c# < width;"
        "int at# = inside# ? r# * width + c# : 0;"
    )
    row = "\n".join(
        picked(f"result{p}", "own", [f"sum{v}_{p}{lane}" for v in range(vectors) for lane in lanes])
        for p in range(pixels)
    )
    return f"""
int tile = i % tiles, own_strip = i / tiles % own_strips, frame = i / tiles / own_strips;
int group = (first_strip + own_strip) / strips, strip = (first_strip + own_strip) % strips;
int weight = own_strip * kernel_rows * kernel_columns * channels * {vectors};
{starts}
{zeros("float", "sum")}
for (int tap = 0; tap < kernel_rows * kernel_columns; tap++) {{
    int down = tap / kernel_columns * dilation_down;
    int across = tap % kernel_columns * dilation_across;
    int skip = (frame * groups + group) * channels * height * width;
    {taps}
    {loop}
}}
for (int own = 0; own < min({channels}, outputs - strip * {channels}); own++) {{
    int channel = group * outputs + strip * {channels} + own;
    float offset = FLOAT(bias + channel);
    {row}
    for (int at = 0, pixel = tile; pixel < pixels; at++, pixel += tiles) {{
        int place = (frame * groups * outputs + channel) * pixels + pixel;
        {picked("value", "at", [f"result{p}" for p in range(pixels)])}
        value = {activations.call("pre", "value + offset", "channel")};
        if (residual != 0) value += Y(place);
        PUT(place, {activations.call("post", "value", "channel")});
    }}
}}
"""
