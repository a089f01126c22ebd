"""ONNX files written with the `onnx` package alone, so that none of convloom shapes them."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

node = helper.make_node


def save_model(path, nodes, inputs, outputs=("y",), constants=None, opset=17, **saving):
    """Write a model. `inputs` maps names to shapes, and `constants` names to arrays."""
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info(k, onnx.TensorProto.FLOAT, v) for k, v in inputs.items()],
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in outputs],
        [numpy_helper.from_array(np.asarray(v), k) for k, v in (constants or {}).items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8)
    onnx.save(model, path, **saving)
    return path


def save_resnet(path, name="resnet50"):
    """Write the hub's trained `resnet18` or `resnet50`, with batch norms and a symbolic batch."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from safetensors.numpy import load_file

    where = f"timm/{name}.a1_in1k", "model.safetensors"
    weights = load_file(try_to_load_from_cache(*where) or hf_hub_download(*where))
    weights = {key: value for key, value in weights.items() if value.ndim}
    nodes = []

    def add(kind, output, *inputs, **attributes):
        nodes.append(node(kind, inputs, [output], output, **attributes))
        return output

    def conv(x, conv_name, norm, stride):
        pad = weights[f"{conv_name}.weight"].shape[2] // 2
        x = add("Conv", conv_name, x, f"{conv_name}.weight", strides=[stride] * 2, pads=[pad] * 4)
        parts = ("weight", "bias", "running_mean", "running_var")
        return add("BatchNormalization", norm, x, *(f"{norm}.{part}" for part in parts))

    x = add("Relu", "relu", conv("input", "conv1", "bn1", 2))
    x = add("MaxPool", "maxpool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block in sorted({key[:8] for key in weights if key.startswith("layer")}):
        stride = 2 if block.endswith(".0") and block != "layer1.0" else 1
        depth = 3 if f"{block}.conv3.weight" in weights else 2
        y = x
        for at in range(1, depth + 1):
            y = conv(y, f"{block}.conv{at}", f"{block}.bn{at}", stride if at == depth - 1 else 1)
            y = add("Relu", f"{block}.relu{at}", y) if at < depth else y
        if f"{block}.downsample.0.weight" in weights:
            x = conv(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = add("Relu", block, add("Add", f"{block}.add", y, x))
    x = add("Flatten", "flatten", add("GlobalAveragePool", "avgpool", x))
    add("Gemm", "logits", x, "fc.weight", "fc.bias", transB=1)
    return save_model(path, nodes, {"input": ["batch", 3, 224, 224]}, ["logits"], weights)
