"""The schema of a `.loom` file: every record that it can hold, and the keys of each.

The names here are the file's own, and stay once they are released. Classes and fields may be
renamed freely: write `key=field` where the two differ. A record may gain a key whose field has a
default. Any other change is a new format, with a migration like `format_1.py`.

A head needs no line here: `heads/stored.py` gives its record, whose keys are its fields.
"""

from __future__ import annotations

from typing import Any

from convloom.contract import arithmetic, hardware, layout, segment
from convloom.graph import core, window
from convloom.graph.ops import (
    activation,
    conv,
    custom,
    detection,
    elementwise,
    integer,
    norm,
    pool,
    products,
    ranking,
    resize,
    rounding,
    selection,
    suppression,
    warp,
)
from convloom.graph.ops import layout as movement
from convloom.runtime import fidelity, plan, program
from convloom.runtime.loom import contents, weights
from convloom.vision import preprocess


class Record:
    """How a dataclass or an enum is stored. The keys of an enum are its members."""

    def __init__(self, name: str, kind: type[Any], keys: str = "") -> None:
        self.name, self.kind = name, kind
        self.fields = {key.partition("=")[0]: key.rpartition("=")[2] for key in keys.split()}
        """The field of the class behind each key."""


_PROGRAM = (
    Record("Contents", contents.Contents, "program plan weight_indexes"),
    Record(
        "Program",
        program.Program,
        "graph board segments preprocess postprocess precision host_reasons errors widened "
        "isa_version integer_inputs fidelity trained_on",
    ),
    Record(
        "Fidelity",
        fidelity.Fidelity,
        "samples source output_error kept answers boxes poor requantized",
    ),
    Record("Plan", plan.Plan, "buffer_bytes inputs outputs steps pixel_steps"),
    Record("Step", plan.Step, "kind index reads writes"),
    Record("StepKind", plan.StepKind, "HOST SEGMENT"),
    Record(
        "Preprocess",
        preprocess.Preprocess,
        "size mean std bgr resize interpolation crop_fraction pad_value=fill channels_last "
        "round_sides centred",
    ),
)

_HARDWARE = (
    Record("Board", hardware.Board, "name clock_mhz part memory accelerator"),
    Record("Part", hardware.Part, "name family lut bram36 uram dsp"),
    Record("MemoryModel", hardware.MemoryModel, "latency_cycles bytes_per_cycle block_bytes"),
    Record(
        "Accelerator",
        hardware.Accelerator,
        "inputs outputs lut_columns lanes accumulator_depth activation_bytes activation_banks "
        "weight_bytes port_bytes address_bits weight_decoder twin_passes twin_lanes",
    ),
    Record(
        "Segment",
        segment.Segment,
        "nodes image streams inputs outputs input_bytes output_bytes scratch_bytes layers",
    ),
    Record("Port", segment.Port, "tensor offset_bytes layout"),
    Record("Stream", segment.Stream, "offset_bytes count"),
    Record("LayerSummary", segment.LayerSummary, "name kind macs plan ends share"),
    Record("MapLayout", layout.MapLayout, "channels height width bits word_bytes pixels fold"),
    Record("WeightIndex", weights.WeightIndex, "words deltas packed_runs"),
)

_GRAPH = (
    Record("Graph", core.Graph, "inputs nodes outputs"),
    Record("Node", core.Node, "name op inputs output"),
    Record("TensorType", core.TensorType, "shape dtype"),
    Record("Window", window.Window, "kernel stride dilation pads"),
    Record(
        "OutputStage",
        arithmetic.OutputStage,
        "bias shift multiplier slope residual_multiplier residual_zero_point zero_point "
        "low high bits residual_first table scaled_table residual_multiplies",
    ),
    Record("PoolRegion", integer.PoolRegion, "rows columns stage"),
    Record(
        "ActivationKind",
        activation.ActivationKind,
        "RELU LEAKY CLIP SIGMOID SILU HARD_SWISH HARD_SIGMOID MISH TANH SOFTPLUS ELU GELU "
        "GELU_TANH",
    ),
    Record("PadMode", movement.PadMode, "CONSTANT EDGE REFLECT WRAP"),
    Record("ResizedAxis", resize.ResizedAxis, "axis size scale nearest region aligns_fraction"),
    Record("ResizeMode", resize.ResizeMode, "NEAREST LINEAR CUBIC"),
    Record(
        "Coordinates",
        resize.Coordinates,
        "ASYMMETRIC HALF_PIXEL PYTORCH_HALF_PIXEL HALF_PIXEL_SYMMETRIC TF_HALF_PIXEL CROP",
    ),
    Record("NearestRule", resize.NearestRule, "FLOOR CEIL HALF_DOWN HALF_UP"),
    Record("ResizeArithmetic", resize.ResizeArithmetic, "ONNX TENSORFLOW EXACT"),
    Record("ReduceKind", pool.ReduceKind, "MEAN SUM MAX MIN PRODUCT"),
    Record(
        "UnaryKind",
        elementwise.UnaryKind,
        "ABS CEIL ERF EXP FLOOR LOG NEGATIVE RECIPROCAL SQRT COS SIN",
    ),
    Record("Relation", selection.Relation, "EQUAL NOT_EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL"),
)

OPERATORS = (
    Record("Activation", activation.Activation, "kind slope low high offset"),
    Record("Add", elementwise.Add, "activation"),
    Record("AveragePool", pool.AveragePool, "window counted_pads"),
    Record(
        "BoxSuppression",
        suppression.BoxSuppression,
        "classes max_detections score_threshold iou_threshold scales per_class classes_per_box",
    ),
    Record("ChannelMax", products.ChannelMax),
    Record("ChannelScale", elementwise.ChannelScale, "scale offset"),
    Record("Compare", selection.Compare, "relation"),
    Record("Concat", movement.Concat, "axis"),
    Record("Constant", elementwise.Constant, "value"),
    Record("Conv", conv.Conv, "weight bias window groups activation post_activation"),
    Record("CustomLayer", custom.CustomLayer, "kind attributes constants result shape"),
    Record("Dequantize", integer.Dequantize, "scale zero_point"),
    Record(
        "DetectionOutput",
        detection.DetectionOutput,
        "classes keep_top_k nms_threshold confidence_threshold top_k background share_location "
        "centre_size variance_in_offsets y_first normalized clip_to group_by_class eta",
    ),
    Record("Div", elementwise.Div),
    Record("EnclosingCrop", warp.EnclosingCrop, "points ends angle_radians margin size"),
    Record("FakeQuantize", rounding.FakeQuantize, "scale zero_point limits axis ties_away"),
    Record("Gather", movement.Gather, "axis indices"),
    Record("IntAveragePool", integer.IntAveragePool, "window weight pad_value regions"),
    Record("IntConv", integer.IntConv, "weight window groups pad_value stage"),
    Record("IntInterpolate", integer.IntInterpolate, "axis indices weights stage"),
    Record("IntMatMul", products.IntMatMul, "stage"),
    Record("IntTranspose", products.IntTranspose, "size"),
    Record("Interleave", movement.Interleave, "block size"),
    Record("Interpolate", resize.Interpolate, "axis indices weights"),
    Record("Linear", conv.Linear, "weight bias activation"),
    Record("LocalResponseNorm", pool.LocalResponseNorm, "size alpha beta bias"),
    Record("Lookup", selection.Lookup, "axis"),
    Record("LpNormalize", norm.LpNormalize, "axes power epsilon floor"),
    Record("MatMul", conv.MatMul),
    Record("MaxPool", pool.MaxPool, "window"),
    Record("MaxPoolIndices", ranking.MaxPoolIndices, "window by_columns"),
    Record("Maximum", elementwise.Maximum),
    Record("MeanVarianceNorm", norm.MeanVarianceNorm, "axes inner_epsilon outer_epsilon divide"),
    Record("Minimum", elementwise.Minimum),
    Record("Mul", elementwise.Mul),
    Record("NonMaxSuppression", selection.NonMaxSuppression, "count iou_threshold score_threshold"),
    Record("NonZero", selection.NonZero),
    Record("Pad", movement.Pad, "pads mode value"),
    Record("PixelShuffle", movement.PixelShuffle, "block order"),
    Record("PixelUnshuffle", movement.PixelUnshuffle, "block order"),
    Record("Pow", elementwise.Pow),
    Record("Quantize", integer.Quantize, "scale zero_point bits"),
    Record("Quotient", selection.Quotient, "floors"),
    Record("Reduce", pool.Reduce, "kind axes"),
    Record("Remainder", selection.Remainder, "floors"),
    Record("Reorg", movement.Reorg, "stride"),
    Record("Reshape", movement.Reshape, "shape"),
    Record(
        "Resize",
        resize.Resize,
        "axes mode coordinates align_corners arithmetic cubic_coefficient antialias "
        "exclude_outside",
    ),
    Record("SampleCrop", warp.SampleCrop, "size"),
    Record("Scatter", selection.Scatter, "adds"),
    Record("Slice", movement.Slice, "axis start stop step"),
    Record("Softmax", elementwise.Softmax, "axis log"),
    Record("SpaceToDepth", movement.SpaceToDepth, "block"),
    Record("Spread", movement.Spread, "stride"),
    Record("Sub", elementwise.Sub),
    Record("TopK", ranking.TopK, "axis count largest last positions"),
    Record("Transpose", movement.Transpose, "order"),
    Record("Unary", elementwise.Unary, "kind"),
    Record("Unpool", ranking.Unpool, "window size"),
    Record("Upsample", movement.Upsample, "scale"),
    Record("Where", selection.Where),
)

RECORDS = (*_PROGRAM, *_HARDWARE, *_GRAPH, *OPERATORS)
