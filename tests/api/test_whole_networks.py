"""Gates, attention, resizes, shuffles and pads, as PyTorch exports them, stay on the accelerator.

Each program is one segment, is near to ONNX Runtime, and gives the same integers on every back end.
"""

import numpy as np
import pytest
from support.compare import onnx_runtime_outputs

import convloom

torch = pytest.importorskip("torch")
nn, functional = torch.nn, torch.nn.functional
SIZE, WIDTH = (12, 10), 24


def tokens(x, heads=1):
    """(1, heads, channels of a head, pixels)."""
    return x.view(1, heads, x.shape[1] // heads, -1)


def ultralytics(a, b):
    query, key, value = tokens(a, 2).split([3, 3, 6], dim=2)
    weights = (query.transpose(-2, -1) @ key * 3**-0.5).softmax(dim=-1)
    attended = (value @ weights.transpose(-2, -1)).view(1, 12, *SIZE)
    return torch.cat([attended + value.reshape(1, 12, *SIZE), b[:, :12]], 1)


def non_local(a, b):
    query, key, value = a.flatten(2).permute(0, 2, 1), b.flatten(2), (a + b).flatten(2)
    weights = torch.softmax(torch.bmm(query, key) / -4, -1)
    return torch.bmm(weights, value.permute(0, 2, 1)).permute(0, 2, 1).reshape(a.shape)


def channel_attention(a, b):
    weights = torch.softmax(tokens(a, 2) @ tokens(b, 2).transpose(-2, -1) / 60, -1)
    return (weights @ tokens(a, 2)).reshape(a.shape)


def linear_attention(a, b):
    return (tokens(a) @ tokens(b).transpose(-2, -1) @ tokens(a) / 500).reshape(a.shape)


def focus(a, b):
    parts = a[..., ::2, ::2], a[..., 1::2, ::2], a[..., ::2, 1::2], a[..., 1::2, 1::2]
    return torch.cat(parts, 1)


def depth_first(a, b):
    return a.view(1, 2, 2, 6, *SIZE).permute(0, 3, 4, 1, 5, 2).reshape(1, 6, 24, 20)


def resize(**options):
    return lambda a, b: functional.interpolate(a, **{"mode": "bilinear"} | options)


MIDDLES = {
    "product": lambda a, b: a * b,
    "square": lambda a, b: a * a,
    "squeeze-excite": lambda a, b: a * torch.sigmoid(4 * b.mean((2, 3), keepdim=True)),
    "gate first": lambda a, b: functional.hardsigmoid(functional.adaptive_avg_pool2d(b, 1)) * a,
    "spatial gate": lambda a, b: a * torch.sigmoid(b[:, 3:4]),
    "coordinate gate": lambda a, b: a * torch.sigmoid(functional.avg_pool2d(b, (1, SIZE[1]))),
    "difference": lambda a, b: a - b,
    "less its mean": lambda a, b: a - functional.adaptive_avg_pool2d(b, 1),
    "a mean less": lambda a, b: functional.adaptive_avg_pool2d(b, 1) - a,
    "broadcast sum": lambda a, b: torch.relu(b[:, :1] + a),
    "softmax": lambda a, b: 8 * torch.softmax(3 * a, 1),
    "Ultralytics' attention": ultralytics,
    "non-local": non_local,
    "channel attention": channel_attention,
    "linear attention": linear_attention,
    "bilinear by 2": resize(scale_factor=2),
    "bilinear by 3 and 4": resize(scale_factor=(3, 4)),
    "aligned corners": resize(scale_factor=2, align_corners=True),
    "shrinking": resize(size=(5, 7)),
    "uneven nearest": resize(size=(17, 15), mode="nearest"),
    "PixelShuffle": lambda a, b: functional.pixel_shuffle(a, 2),
    "PixelUnshuffle": lambda a, b: functional.pixel_unshuffle(a, 2),
    "depth first": depth_first,
    "Focus": focus,
    "pad with a value": lambda a, b: functional.pad(a, (1, 2, 3, 0), value=-7.5),
    "pad channels with a value": lambda a, b: functional.pad(a, (0, 1, 0, 0, 2, 3), value=0.75),
    "reflect": lambda a, b: functional.pad(a, (2, 1, 1, 3), "reflect"),
    "replicate": lambda a, b: functional.pad(a, (2, 0, 0, 3), "replicate"),
}


class Between(nn.Module):
    def __init__(self, middle):
        super().__init__()
        self.a, self.b = (nn.Conv2d(5, WIDTH, 3, padding=1) for _ in range(2))
        self.middle, self.last = middle, nn.LazyConv2d(8, 1, bias=False)

    def forward(self, x):
        return self.last(self.middle(2 * self.a(x), 2 * self.b(x)))


def compiled(network, path, precision, board="pynq-z2"):
    x, *samples = np.random.default_rng(0).standard_normal((25, 1, 5, *SIZE), np.float32)
    network(torch.from_numpy(x))
    torch.onnx.export(network, (torch.from_numpy(x),), path, input_names=["x"], dynamo=False)
    program = convloom.compile(convloom.load(path), board, samples, precision=precision)
    (expected,) = onnx_runtime_outputs(path, {"x": x}).values()
    program.save(path.with_suffix(".loom"))
    program, found = convloom.load(path.with_suffix(".loom")), []
    for backend in ("reference", "cpu", "sim"):
        with convloom.Session(program, backend=backend) as session:
            found += session.run(x).values()
        np.testing.assert_array_equal(found[-1], found[0], backend)
    return program, np.linalg.norm(found[0] - expected) / np.linalg.norm(expected)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("precision, tolerance", [("int8", 0.06), ("int16", 0.004)])
@pytest.mark.parametrize("name", MIDDLES)
def test_one_segment_holds(name, precision, tolerance, tmp_path):
    torch.manual_seed(0)
    program, error = compiled(Between(MIDDLES[name]), tmp_path / "net.onnx", precision)
    assert (len(program.segments), program.host_reasons) == (1, {})
    assert error < tolerance


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("classes, on_the_host", [(10, ["Linear"]), (4096, [])])
def test_a_last_layer_moves_if_it_is_large(classes, on_the_host, tmp_path):
    torch.manual_seed(0)
    layers = nn.Conv2d(5, 64, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    network = nn.Sequential(*layers, nn.Linear(64, classes))
    program, error = compiled(network, tmp_path / "net.onnx", "int8")
    assert [type(n.op).__name__ for n in program.host_nodes if n.op.has_weights] == on_the_host
    assert (len(program.segments), program.widened) == (1, ())
    assert error < 0.02


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "middle, reason",
    [
        (lambda a, b: a @ b.transpose(-2, -1), "multiplies only matrices of a map's channels"),
        (lambda a, b: torch.softmax(a, 3), "has a softmax only over channels"),
        (lambda a, b: a[:, :1] * functional.adaptive_avg_pool2d(b, 1), "broadcasts only one"),
        (resize(scale_factor=2, mode="bicubic"), "not by cubic"),
    ],
)
def test_a_near_miss_stays_on_the_host_and_is_right(middle, reason, tmp_path):
    torch.manual_seed(0)
    program, error = compiled(Between(middle), tmp_path / "net.onnx", "int8")
    assert any(reason in each for each in program.host_reasons.values())
    assert error < 0.06
