"""Real exports, by both of PyTorch's exporters, against PyTorch itself."""

from collections import Counter

import pytest
from support.compare import relative_error

from convloom.graph.execute import execute
from convloom.graph.ops.conv import Conv
from convloom.importers import read_model
from convloom.passes import optimize

torch = pytest.importorskip("torch")
pytest.importorskip("onnxscript")
nn, functional = torch.nn, torch.nn.functional

pytestmark = pytest.mark.filterwarnings("ignore")


def block(inputs, outputs, kernel, activation, stride=1, groups=1):
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    norm = nn.BatchNorm2d(outputs)
    for values in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
        nn.init.uniform_(values, 0.5, 1.5)
    return nn.Sequential(conv, norm, activation)


class Classifier(nn.Module):
    """The parts of ResNet and the MobileNets."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(block(3, 8, 7, nn.ReLU(), 2), nn.MaxPool2d(3, 2, 1))
        self.branch = nn.Sequential(
            block(8, 16, 1, nn.Hardswish()),
            block(16, 16, 3, nn.ReLU6(), groups=16),
            block(16, 8, 1, nn.Identity()),
        )
        self.gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(8, 8, 1), nn.Hardsigmoid())
        self.last = nn.Sequential(nn.ZeroPad2d((0, 1, 0, 1)), nn.Conv2d(8, 8, 3, 2), nn.PReLU(8))
        self.head = nn.Sequential(nn.Dropout(), nn.Linear(8, 10))

    def forward(self, x):
        x = self.stem(x)
        x = torch.relu(x + self.branch(x))
        x = functional.adaptive_avg_pool2d(self.last(x * self.gate(x)), 1)
        return self.head(x.squeeze(3).view(x.size(0), -1))


class Detector(nn.Module):
    """The parts of the YOLOs, ShuffleNet, ConvNeXt and a segmentation head."""

    def __init__(self):
        super().__init__()
        self.stem = block(12, 8, 3, nn.SiLU())
        self.down = block(4, 8, 3, nn.Mish(), 2)
        self.mix = block(16, 14, 1, nn.LeakyReLU(0.1))
        self.up = nn.ConvTranspose2d(8, 8, 4, 2, 1)
        self.tokens = nn.Sequential(nn.LayerNorm(8), nn.Linear(8, 4), nn.GELU())

    def forward(self, x):
        x = self.stem(torch.cat([x[..., r::2, c::2] for c in (0, 1) for r in (0, 1)], 1))
        batch, _, height, width = x.shape
        x = x.view(batch, 2, 4, height, width).transpose(1, 2).reshape(batch, -1, height, width)
        small = functional.max_pool2d(self.down(x.chunk(2, 1)[1]), 5, 1, 2)
        y = self.mix(torch.cat([functional.interpolate(small, scale_factor=2.0), x], 1))
        y = y.view(batch, 2, 7, height, width).permute(0, 1, 3, 4, 2).sigmoid()
        centre, size, scores = y.split((2, 2, 3), 4)
        grid = torch.arange(width).float().view(1, 1, 1, -1, 1).expand(1, 2, height, width, 2)
        boxes = torch.cat((centre * 2 + grid, (size * 2) ** 2, scores), 4).view(batch, -1, 7)
        mask = self.tokens(self.up(small).permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
        return boxes, functional.interpolate(mask, (19, 21), mode="bilinear").softmax(1)


def imported(tmp_path, kind, opset, symbolic):
    """Export a network, with the new exporter if there is no opset, and check its import."""
    torch.manual_seed(0)
    network, path = kind().eval(), tmp_path / "net.onnx"
    x = torch.randn(2, 3, 32, 40)
    options = {"dynamo": opset is None, "opset_version": opset, "verbose": False}
    if symbolic and opset is None:
        options["dynamic_shapes"] = ({0: "batch"},)
    elif symbolic:
        options["dynamic_axes"] = {"image": {0: "batch", 2: "height", 3: "width"}}
    torch.onnx.export(network, (x,), path, input_names=["image"], **options)
    graph = optimize(read_model(path, size=(32, 40)).graph)
    with torch.no_grad():
        expected = network(x[:1])
    expected = expected if isinstance(expected, tuple) else (expected,)
    actual = execute(graph, {"image": x[:1].numpy()}).values()
    for ours, theirs in zip(actual, expected, strict=True):
        assert relative_error(ours, theirs.numpy()) < 1e-5
    return graph


@pytest.mark.parametrize(
    ("opset", "symbolic"),
    [(9, False), (10, True), (11, False), (14, True), (20, False), (None, True)],
)
def test_a_classifier_imports_and_fuses(tmp_path, opset, symbolic):
    graph = imported(tmp_path, Classifier, opset, symbolic)
    assert Counter(type(node.op).__name__ for node in graph.nodes) == {
        "Conv": 6,
        "MaxPool": 1,
        "AveragePool": 2,
        "Mul": 1,
        "Reshape": 1,
        "Linear": 1,
    }


@pytest.mark.parametrize(
    ("opset", "symbolic"), [(11, True), (13, False), (17, True), (20, True), (None, False)]
)
def test_a_detector_imports_and_fuses(tmp_path, opset, symbolic):
    graph = imported(tmp_path, Detector, opset, symbolic)
    fused = [node.op.activation for node in graph.nodes if isinstance(node.op, Conv)]
    assert [activation.kind.value for activation in fused if activation] == [
        "silu",
        "mish",
        "leaky",
    ]
