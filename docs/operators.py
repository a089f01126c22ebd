"""Writes the tables of operators.md from the code: `python docs/operators.py`.

Only the grouping is written here. What a format has comes from its importer's `LAYERS`, what a
back end runs from its `OPERATORS`, and what the accelerator takes from the quantizer.
"""

import re
from importlib import import_module
from pathlib import Path

from convloom import backends
from convloom.quantize.placement import ACCELERATED
from convloom.runtime.program import stored_types

PAGE = Path(__file__).with_name("operators.md")
FORMATS = {
    "onnx": "ONNX, PyTorch",
    "caffe": "Caffe",
    "tensorflow": "TensorFlow",
    "tflite": "TFLite",
    "torch7": "Torch7",
    "darknet": "Darknet",
}

# A layer | the operators that it becomes | its names, whatever their case and underscores.
# `format:name` is a name in that format alone.
LAYERS = """
convolution | Conv | conv conv2d convolution convolutional SpatialConvolution SpatialConvolutionMM
    SpatialDilatedConvolution QLinearConv SpaceToBatchND BatchToSpaceND
depthwise convolution | Conv | onnx:Conv DepthwiseConvolution ConvolutionDepthwise DepthwiseConv2D
    DepthwiseConv2dNative caffe:Convolution darknet:convolutional
deconvolution | Spread Conv | ConvTranspose Deconvolution Conv2DBackpropInput TransposeConv
    SpatialFullConvolution
fully connected | Linear | Gemm QGemm InnerProduct FullyConnected torch7:Linear conn connected
    tensorflow:MatMul
matrix product | MatMul | MatMul BatchMatMul BatchMatMulV2 QLinearMatMul
max pool | MaxPool | MaxPool MaxPool2D GlobalMaxPool SpatialMaxPooling darknet:max Pooling
average pool | AveragePool | AveragePool AveragePool2D AvgPool GlobalAveragePool avg LocalAvgpool
    SpatialAveragePooling QLinearAveragePool QLinearGlobalAveragePool Pooling
pyramid pool | MaxPool Reshape Concat | SPP
Lp pool | Pow AveragePool | SpatialLPPooling
max unpool | Unpool | MaxUnpool SpatialMaxUnpooling
mean, sum, maximum, minimum or product along axes | Reduce | ReduceMean ReduceSum ReduceMax
    ReduceMin ReduceProd Reduction tensorflow:Mean tensorflow:Sum tensorflow:Max tensorflow:Min Prod
    tflite:Mean tflite:Sum
norm along axes | Reduce Unary | ReduceL1 ReduceL2 ReduceSumSquare
arg max, arg min | TopK | ArgMax ArgMin
batch norm | ChannelScale | BatchNorm BatchNormalization SpatialBatchNormalization FusedBatchNorm
    FusedBatchNormV2 FusedBatchNormV3
scale and bias by channel | ChannelScale | Scale Bias BiasAdd CAdd CMul AddConstant MulConstant
    torch7:Add torch7:Mul onnx:Add onnx:Mul tensorflow:Mul tflite:Add tflite:Mul
LRN | LocalResponseNorm | LRN LocalResponseNormalization SpatialCrossMapLRN
MVN | MeanVarianceNorm | MVN MeanVarianceNormalization
instance, layer and group norm | MeanVarianceNorm | InstanceNormalization LayerNormalization
    GroupNormalization
L2 and Lp normalise | LpNormalize | LpNormalization Normalize NormalizeBBox L2Normalize
    L2Normalization
softmax | Softmax | softmax soft SpatialSoftMax QLinearSoftmax
log softmax | Softmax | LogSoftmax SpatialLogSoftMax
ReLU | Activation | relu torch7:Threshold
leaky ReLU | Activation | LeakyRelu QLinearLeakyRelu leaky relie caffe:ReLU
PReLU | Activation | PRelu ChannelsPReLU
ReLU6, clip | Activation | relu6 Clip Clamp ClipByValue HardTanh hardtan Relu0To1 ReluN1To1
sigmoid | Activation | sigmoid logistic QLinearSigmoid
hard sigmoid | Activation | HardSigmoid
SiLU | Activation | swish silu
hard swish | Activation | HardSwish
Mish | Activation | mish
tanh | Activation | tanh
softplus | Activation | softplus BNLL
ELU | Activation | elu
SELU, CELU | Activation ChannelScale | selu celu
GELU | Activation | gelu
softsign | Unary Div | softsign
step | Unary | caffe:Threshold
add | Add | add AddV2 AddN onnx:Sum onnx:Mean CAddTable Eltwise shortcut QLinearAdd
subtract | Sub | sub CSubTable Eltwise
multiply | Mul | mul CMulTable Eltwise sam ScaleChannels Axpy QLinearMul
divide | Div | div RealDiv FloorDiv CDivTable
power | Pow | pow power
square | Mul | square SquaredDifference
maximum, minimum | Maximum Minimum | max min maximum minimum CMaxTable CMinTable Eltwise
absolute value | Unary | abs AbsVal
negation | Unary | neg
reciprocal | Unary | reciprocal
square root | Unary | sqrt rsqrt
exponential | Unary | exp
logarithm | Unary | log
error function | Unary | erf
floor, ceiling | Unary | floor ceil
concatenation | Concat | concat ConcatV2 concatenation pack JoinTable DepthConcat Inception route
    QLinearConcat
slice, split | Slice | slice StridedSlice split SplitV unpack narrow
crop | Slice | crop ShaveImage onnx:Slice tensorflow:Slice tflite:Slice
gather, reverse, tile | Gather | gather GatherV2 ReverseV2 tile
pick or assign by constant indices | Reshape Concat Gather | GatherND ScatterND Where
channel shuffle | Gather | ShuffleChannel onnx:Transpose
pad | Pad | pad PadV2 padding MirrorPad SpatialZeroPadding SpatialReflectionPadding
    SpatialReplicationPadding
reshape | Reshape | reshape flatten view squeeze unsqueeze ExpandDims
permute | Transpose | transpose permute
broadcast | Mul | expand BroadcastTo
space to depth | SpaceToDepth | SpaceToDepth reorg3d
reorg | Reorg | reorg
depth to space | Reshape Transpose | DepthToSpace PixelShuffle
nearest upsampling | Upsample | upsample resize ResizeNearestNeighbor SpatialUpSamplingNearest
bilinear resize | Interpolate | resize interp ResizeBilinear SpatialUpSamplingBilinear
bicubic resize | Interpolate | onnx:Resize
quantize, dequantize | FakeQuantize | quantize dequantize QuantizeLinear DequantizeLinear
    FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars
PriorBox | Constant | PriorBox
DetectionOutput | DetectionOutput | DetectionOutput
box suppression | BoxSuppression | TFLiteDetectionPostProcess
"""
# Names that mean something else than they do in the other formats.
FALSE_FRIENDS = """
caffe:split darknet:max tensorflow:matmul tensorflow:max tensorflow:min torch7:add torch7:mul
"""
# Forms of a layer that stay on the host, and layers that are not placed as their operators are.
PLACES = {
    "deconvolution": "accelerator, up to a stride of 4",
    "fully connected": "accelerator, but for the last",
    "add": "accelerator, for maps of one shape",
    "concatenation": "accelerator, along channels",
    "slice, split": "accelerator, for adjacent channels",
    "crop": "host",
    "gather, reverse, tile": "accelerator, along channels",
    "pad": "accelerator, with zeros",
    "quantize, dequantize": "becomes the program's scales",
    "mean, sum, maximum, minimum or product along axes": "host, unless it is a pool",
}


def _plain(name):
    return name.rpartition(".")[2].replace("_", "").lower()


def _rows():
    for line in LAYERS.strip().replace("\n    ", " ").splitlines():
        title, operators, names = line.split(" | ")
        yield title, [stored_types()[name] for name in operators.split()], _plain(names).split()


def _names(format):
    return sorted(import_module(f"convloom.importers.{format}").LAYERS)


def _taken(format, aliases):
    """Those of a format's names that a row has."""
    return [
        name
        for name in _names(format)
        if (own := f"{format}:{_plain(name)}") in aliases
        or (_plain(name) in aliases and own not in FALSE_FRIENDS.split())
    ]


def _listed(names):
    return ", ".join(dict.fromkeys(name.rpartition(".")[2] for name in names))


def _tables():
    rows = list(_rows())
    taken = {(title, f): _taken(f, aliases) for title, _, aliases in rows for f in FORMATS}
    yield (
        "formats",
        [
            ("layer", *FORMATS.values()),
            *((title, *(_listed(taken[title, f]) for f in FORMATS)) for title, _, _ in rows),
        ],
    )
    rest = {f: set(_names(f)).difference(*(taken[row[0], f] for row in rows)) for f in FORMATS}
    yield "others", [("format", "names"), *((FORMATS[f], _listed(sorted(rest[f]))) for f in rest)]
    folders = dict.fromkeys(backends.FOLDERS.values())
    native = [import_module(f"{backends.__name__}.{folder}").OPERATORS for folder in folders]
    yield (
        "places",
        [
            ("layer", "in a program", *(f"`{folder}`" for folder in folders)),
            *(
                (
                    title,
                    PLACES.get(title, "accelerator" if {*kinds} <= {*ACCELERATED} else "host"),
                    *("yes" if {*kinds} <= {*each} else "NumPy" for each in native),
                )
                for title, kinds, _ in rows
            ),
        ],
    )


def current_page():
    """The page, with the table under each `<!-- name -->` line made anew."""
    text = PAGE.read_text(encoding="utf-8")
    for name, rows in _tables():
        head, *body = (f"| {' | '.join(row)} |\n" for row in rows)
        table = head + "|---" * len(rows[0]) + "|\n" + "".join(body)
        text = re.sub(rf"(<!-- {name} -->\n\n)(\|.*\n)*", rf"\g<1>{table}", text)
    return text


if __name__ == "__main__":
    PAGE.write_text(current_page(), encoding="utf-8")
