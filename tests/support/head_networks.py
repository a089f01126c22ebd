"""A small seeded network for each head and each of its forms, and programs made of them."""

import functools
from dataclasses import replace

import numpy as np
from PIL import Image

import convloom
from convloom.graph.builder import Builder
from convloom.graph.core import TensorType
from convloom.graph.ops import elementwise, layout, pool, ranking, selection
from convloom.graph.ops.activation import Activation, ActivationKind
from convloom.graph.ops.conv import Conv, Linear
from convloom.graph.ops.detection import DetectionOutput, prior_boxes
from convloom.graph.window import Window
from convloom.heads.classify import Classify
from convloom.heads.darknet import Region, Yolo
from convloom.heads.detection.detector import Detector
from convloom.heads.detection.extras import Angles, Keypoints, Masks
from convloom.heads.detection.grids import Grid, GridLayout
from convloom.heads.detection.layouts import CandidateLayout, DetectionLayout, Priors
from convloom.heads.end2end import EndToEnd
from convloom.heads.mediapipe import CellLayout, MediaPipe
from convloom.heads.probe import Columns
from convloom.heads.raw import Raw
from convloom.heads.segment import Segment
from convloom.heads.ssd import Ssd
from convloom.heads.text import Text
from convloom.heads.yolov5 import Yolov5
from convloom.heads.yolov8 import Yolov8
from convloom.heads.yolox import Yolox
from convloom.vision.preprocess import Preprocess

SIZE, STRIDES = (32, 48), (8, 16)
LABELS = ("ant", 'a "bee"\\ %s\n', "狗🐕")
_SIGMOID = Activation(ActivationKind.SIGMOID)
_ANCHORS = ((6.0, 8.0), (14.0, 11.0))


def image(seed, size=(45, 70)):
    blotches = np.random.default_rng(seed).integers(0, 256, (4, 5, 3), np.uint8)
    return np.array(Image.fromarray(blotches).resize(size[::-1]))


def _cells():
    """Each cell's centre and size."""
    grids = [np.indices(np.floor_divide(SIZE, step))[::-1].reshape(2, -1).T for step in STRIDES]
    rows = [
        np.c_[grid + 0.5, np.ones_like(grid)] * step
        for grid, step in zip(grids, STRIDES, strict=True)
    ]
    return np.concatenate(rows).astype(np.float32)


class _Network(Builder):
    def __init__(self, seed):
        super().__init__({"x": TensorType((1, 3, *SIZE))})
        self.random, self.steps = np.random.default_rng(seed), {}

    def op(self, op, *inputs):
        return self.add("node", op, *inputs)

    def fixed(self, values):
        return self.op(elementwise.Constant(np.float32(values)))

    def map(self, channels, stride, bias=0.0, gain=3.0):
        weight = self.random.normal(0, gain / stride / 2, (channels, 3, stride, stride))
        weight += self.random.normal(0, gain / stride**2, (channels, 3, 1, 1))
        window = Window((stride, stride), (stride, stride))
        return self.op(
            Conv(np.float32(weight), np.float32(bias - weight.sum((1, 2, 3)) / 2), window), "x"
        )

    def maps(self, channels, **options):
        return [self.map(channels, stride, **options) for stride in STRIDES]

    def table(self, channels, **options):
        """1 x channels x cells, for all scales."""
        maps = self.maps(channels, **options)
        flat = (layout.Reshape((1, channels, int(np.prod(self.shape(x)[2:])))) for x in maps)
        return self.op(layout.Concat(2), *map(self.op, flat, maps))

    def boxes(self):
        """Centres and sizes, as YOLOv8's DFL decodes them."""
        cells = _cells().T[None]
        bins = self.op(layout.Reshape((1, 4, 6, cells.shape[2])), self.table(24))
        chances = self.op(elementwise.Softmax(1), self.op(layout.Transpose((0, 2, 1, 3)), bins))
        mean = Conv(np.float32(np.arange(6) / 3).reshape(1, 6, 1, 1), np.zeros(1, "f"), Window())
        sides = self.op(layout.Reshape(cells.shape), self.op(mean, chances))
        scaled = self.op(elementwise.Mul(), sides, self.fixed(cells[:, 2:3]))
        return self.op(elementwise.Add(), scaled, self.fixed(cells * [[1], [1], [0], [0]]))

    def scores(self, classes):
        return self.op(_SIGMOID, self.table(classes, bias=-1.5))


def _columns(maps, width, start=0, stop=None):
    return tuple(Columns(name, width, start, stop or width, True) for name in maps)


def _decoded(net, rest=None, extra=lambda columns: None, classes=3, **options):
    table = net.op(layout.Concat(1), net.boxes(), net.scores(classes), *filter(None, [rest]))
    width, end = net.shape(table)[1], 4 + classes
    parts = (_columns([table], width, *span) for span in ((0, 4), (4, end)))
    carried = extra(_columns([table], width, end))
    return [table], Yolov8(
        classes, layout=CandidateLayout(*parts, "centres"), extra=carried, **options
    )


def _with_masks(net):
    prototypes = net.map(5, 4)
    outputs, head = _decoded(net, net.table(5), lambda columns: Masks(columns, prototypes))
    return [*outputs, prototypes], head


def _cut_with_points(net):
    boxes, scores, points, cells = net.maps(64), net.maps(1), net.maps(9), Priors(_cells())
    found = CandidateLayout(
        _columns(boxes, 64), _columns(scores, 1), "dfl", priors=cells, activation="sigmoid"
    )
    return [*boxes, *scores, *points], Yolov8(
        1, layout=found, extra=Keypoints(_columns(points, 9), cells=cells)
    )


def _grids(kind, **settings):
    def make(net):
        maps = net.maps(16, gain=2)
        anchors = np.divide(_ANCHORS, 8 if kind is Region else 1).tolist()
        grids = tuple(Grid(name, tuple(map(tuple, anchors)), **settings) for name in maps)
        return maps, kind(3, layout=GridLayout(grids))

    return make


def _ssd(net):
    offsets, scores = net.maps(4), net.maps(3)
    priors = Priors(_cells() / np.float32(SIZE[::-1] * 2))
    settings = {"fractions": True, "y_first": True, "priors": priors, "activation": "softmax"}
    found = CandidateLayout(_columns(offsets, 4), _columns(scores, 3), "offsets", **settings)
    return [*offsets, *scores], Ssd(3, layout=found, background=0)


def _caffe_ssd(net):
    offsets, scores = (net.op(layout.Transpose((0, 2, 3, 1)), net.map(each, 8)) for each in (4, 3))
    priors = net.op(prior_boxes((4, 6), SIZE, [(14, 12)], (0.1, 0.1, 0.2, 0.2)))
    rows = net.op(
        DetectionOutput(3, 20, 0.45, 0.1), offsets, net.op(elementwise.Softmax(3), scores), priors
    )
    return [rows], Ssd(3, layout=DetectionLayout.of_rows(rows), background=0)


def _yolox(net):
    table = net.op(layout.Concat(1), net.table(4, gain=1), net.op(_SIGMOID, net.table(4)))
    parts = _columns([table], 8, 0, 4), _columns([table], 8, 4)
    found = CandidateLayout(*parts, "offsets", priors=Priors(_cells(), (1.0, 1.0)), objectness=True)
    return [table], Yolox(3, layout=found)


def _mediapipe(net):
    rows = net.table(8, bias=np.array([0, 0, 20, 20, 0, 0, 0, 0]), gain=5)
    rows, scores = (net.op(layout.Transpose((0, 2, 1)), each) for each in (rows, net.table(1)))
    cells = _cells()[:, :2] / np.float32(SIZE[::-1])
    return [rows, scores], MediaPipe(
        1, layout=CellLayout(Columns(rows, 8, 0, 8), Columns(scores, 1, 0, 1), cells)
    )


def _end_to_end(net):
    scores = net.scores(3)
    best = net.op(pool.Reduce(pool.ReduceKind.MAX, (1,)), scores)
    table = net.op(layout.Concat(1), net.boxes(), best, net.op(ranking.TopK(1), scores))
    chosen = net.op(selection.Lookup(2), table, net.op(ranking.TopK(2, 10), best))
    rows = net.op(layout.Transpose((0, 2, 1)), chosen)
    parts = (Columns(rows, 6, *span) for span in ((0, 4), (4, 5), (5, 6)))
    return [rows], EndToEnd(3, layout=DetectionLayout(*parts, fractions=False, centres=True))


def _classifier(values):
    def make(net):
        net.steps = {"resize": "crop", "interpolation": "bicubic", "crop_fraction": 0.875}
        row = net.op(
            layout.Reshape((1, 4)), net.op(pool.AveragePool(Window((4, 6))), net.map(4, 8))
        )
        row = net.op(Linear(np.float32(net.random.normal(0, 3, (3, 4))), np.zeros(3, "f")), row)
        if values != "logits":
            row = net.op(elementwise.Softmax(1, log=values != "probabilities"), row)
        return [row], Classify(3, values=values)

    return make


def _text(net):
    net.steps = {"resize": "line", "bgr": True}
    steps = net.op(layout.Reshape((1, 4, 24)), net.map(4, 8))
    return [steps], Text(4, labels=("", *LABELS), classes_first=True)


def _two_segments(net):
    """The host normalises between them."""
    between = net.op(pool.LocalResponseNorm(3, 0.5, 0.75, 1.0), net.map(4, 4))
    weight = np.float32(net.random.normal(0, 1, (3, 4, 3, 3)))
    return [
        net.op(Conv(weight, np.zeros(3, "f"), Window((3, 3), pads=(1,) * 4)), between)
    ], Segment(3)


NETWORKS = {
    "raw": lambda net: ([net.map(2, 16), net.scores(2)], Raw()),
    **{values: _classifier(values) for values in ("logits", "probabilities", "log-probabilities")},
    "region": _grids(Region, anchors_in_cells=True, softmax=True),
    "yolo": _grids(Yolo, scale_x_y=1.1, nms_beta=0.6),
    "yolov5": _grids(Yolov5, scale_x_y=2.0, new_coords=True, logits=True),
    "yolov8": lambda net: _decoded(net, classes=19),
    "every-class": lambda net: _decoded(net, one_to_one=True, every_class=True),
    "masks": _with_masks,
    "rotated": lambda net: _decoded(net, net.table(1), lambda columns: Angles(*columns)),
    "points": _cut_with_points,
    "ssd": _ssd,
    "caffe-ssd": _caffe_ssd,
    "yolox": _yolox,
    "mediapipe": _mediapipe,
    "end2end": _end_to_end,
    "classes": _two_segments,
    "foreground": lambda net: ([net.map(1, 4)], Segment(2, values="logit")),
    "indices": lambda net: ([net.op(ranking.TopK(1), net.map(3, 4))], Segment(3, values="indices")),
    "text": _text,
}


@functools.cache
def network(name, precision=None, seed=0, board="pynq-z2"):
    """The float model or, with a precision, its program."""
    if precision:
        model = network(name, None, seed)
        samples = [
            model.preprocess.tensor(model.preprocess.pixels(image(at))[0]) for at in range(8)
        ]
        return convloom.compile(model, board, samples, precision=precision)
    net = _Network(seed)
    outputs, head = NETWORKS[name](net)
    steps = Preprocess(SIZE, std=(255.0,) * 3, **{"resize": "letterbox"} | net.steps)
    return convloom.Model(
        net.graph(outputs), steps, replace(head, labels=LABELS) if head.classes == 3 else head
    )


def few_boxes(program, pixels):
    """Limits that leave a detector about three candidates, for a simulated processor's sake."""
    if not isinstance(program.postprocess, Detector):
        return {}
    found = convloom.Session(program, "reference").predict(pixels, threshold=0, nms=1, top=3)
    return {"threshold": found.boxes[-1].score - 1e-6}
