"""Writes TFLite files with LiteRT's own schema, and runs them on LiteRT."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from flatbuffers import flexbuffers

import convloom

SAME, VALID = schema.Padding.SAME, schema.Padding.VALID
FUSED = schema.ActivationFunctionType
_OPTIONS = {
    "AVERAGE_POOL_2D": "Pool2D",
    "BATCH_MATMUL": "BatchMatMul",
    "CONV_2D": "Conv2D",
    "DEPTHWISE_CONV_2D": "DepthwiseConv2D",
    "L2_NORMALIZATION": "L2Norm",
    "MAX_POOL_2D": "Pool2D",
    **dict.fromkeys(("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD"), "Reducer"),
}


class TfliteNet:
    """A growing model. A tensor is its index, and `steps` is (type, scale, zero point)."""

    def __init__(self, seed=0):
        self.random = np.random.default_rng(seed)
        self.graph = schema.SubGraphT()
        self.graph.tensors, self.graph.operators, self.graph.inputs = [], [], []
        self.model = schema.ModelT()
        self.model.version, self.model.subgraphs = 3, [self.graph]
        self.model.buffers, self.model.operatorCodes = [schema.BufferT()], []

    def values(self, *shape):
        return self.random.standard_normal(shape, np.float32)

    def tensor(self, shape=(), steps=("float32",), axis=0, name=None):
        tensor = schema.TensorT()
        tensor.name, tensor.shape = name or f"t{len(self.graph.tensors)}", list(shape)
        tensor.type = getattr(schema.TensorType, steps[0].upper())
        if len(steps) > 1:
            tensor.quantization = schema.QuantizationParametersT()
            tensor.quantization.scale = np.ravel(steps[1]).astype(np.float32)
            tensor.quantization.zeroPoint = np.full(np.size(steps[1]), steps[2], np.int64)
            tensor.quantization.quantizedDimension = axis
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def input(self, *shape, steps=("float32",), name=None):
        self.graph.inputs.append(self.tensor(shape, steps, name=name))
        return self.graph.inputs[-1]

    def constant(self, values, scale=None, zero=0, axis=0):
        """A list becomes int32."""
        values = np.array(values, np.int32) if isinstance(values, list) else np.asarray(values)
        steps = (values.dtype.name,) if scale is None else (values.dtype.name, scale, zero)
        index, buffer = self.tensor(values.shape, steps, axis), schema.BufferT()
        buffer.data = np.frombuffer(values.tobytes(), np.uint8)
        self.graph.tensors[index].buffer = len(self.model.buffers)
        self.model.buffers.append(buffer)
        return index

    def __call__(self, kind, *inputs, count=1, steps=("float32",), name=None, **options):
        """Add an operator. Options have the object API's names, or a custom operator's own."""
        code, operator = schema.OperatorCodeT(), schema.OperatorT()
        code.builtinCode = getattr(schema.BuiltinOperator, kind, schema.BuiltinOperator.CUSTOM)
        code.version = 2 if kind == "BROADCAST_TO" else 1
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        if code.builtinCode == schema.BuiltinOperator.CUSTOM:
            code.customCode, operator.customOptions = kind, list(flexbuffers.Dumps(options))
        elif options:
            table = _OPTIONS.get(kind, kind.title().replace("_", "")) + "Options"
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, table)
            operator.builtinOptions = getattr(schema, table + "T")()
            for key, value in options.items():
                assert hasattr(operator.builtinOptions, key), key
                setattr(operator.builtinOptions, key, value)
        operator.opcodeIndex = len(self.model.operatorCodes)
        operator.inputs = [x if type(x) is int else self.constant(x) for x in inputs]
        operator.outputs = [self.tensor((), steps, name=name) for _ in range(count)]
        self.model.operatorCodes.append(code)
        self.graph.operators.append(operator)
        return operator.outputs if count > 1 else operator.outputs[0]

    def conv(self, x, inputs, outputs, kernel=3, stride=1, padding=SAME, fused=FUSED.NONE):
        """A convolution with seeded weights; with no `outputs`, a depthwise one."""
        options = {"strideH": stride, "strideW": stride, "fusedActivationFunction": fused}
        weight = self.values(outputs or 1, kernel, kernel, inputs) / kernel
        if outputs:
            weight, kind = weight / np.float32(np.sqrt(inputs)), "CONV_2D"
        else:
            kind, options["depthMultiplier"] = "DEPTHWISE_CONV_2D", 1
        return self(kind, x, weight, self.values(outputs or inputs) / 4, padding=padding, **options)

    def save(self, path, *outputs):
        self.graph.outputs = list(outputs)
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        path.write_bytes(builder.Output())
        return path


class LiteRT:
    """A file on LiteRT's reference kernels or, with `fast`, its usual ones."""

    def __init__(self, path, size=None, fast=False):
        kernels = OpResolverType.AUTO if fast else OpResolverType.BUILTIN_REF
        self._runner = Interpreter(str(path), num_threads=1, experimental_op_resolver_type=kernels)
        if size:
            first = self._runner.get_input_details()[0]
            self._runner.resize_tensor_input(first["index"], (1, *size, first["shape"][3]))
        self._runner.allocate_tensors()
        self.inputs = {each["name"]: each for each in self._runner.get_input_details()}
        self.steps = {
            each["name"]: each["quantization"][0] for each in self._runner.get_output_details()
        }

    def random_inputs(self, seed=0):
        """Normal values, or any of an integer type's."""
        random, inputs = np.random.default_rng(seed), {}
        for name, each in self.inputs.items():
            if each["dtype"] is np.float32:
                inputs[name] = random.standard_normal(each["shape"], np.float32)
            else:
                limits = np.iinfo(each["dtype"])
                inputs[name] = random.integers(limits.min, limits.max, each["shape"], each["dtype"])
        return inputs

    def run(self, inputs):
        """The outputs' real values, by name."""
        for name, values in inputs.items():
            self._runner.set_tensor(self.inputs[name]["index"], values)
        self._runner.invoke()
        outputs = {}
        for each in self._runner.get_output_details():
            scale, zero = each["quantization"]
            values = self._runner.get_tensor(each["index"]).astype(np.float32)
            outputs[each["name"]] = (values - zero) * np.float32(scale or 1)
        return outputs


def compare(path, tolerance=1e-5, step=None, fast=False, **flags):
    """Holds the loaded model against LiteRT, and returns its operators' names."""
    reference, model = LiteRT(path, flags.get("size"), fast), convloom.load(path, **flags)
    inputs = reference.random_inputs()
    expected = reference.run(inputs)
    actual = convloom.Session(model, "reference").run({x: inputs[x] for x in model.graph.inputs})
    assert list(actual) == list(expected)
    for name, values in expected.items():
        assert (actual[name].shape, actual[name].dtype) == (values.shape, np.float32), path.name
        allowed = tolerance * (step or reference.steps[name] or np.abs(values).max())
        assert np.abs(actual[name] - values).max() <= allowed, path.name
    return [type(node.op).__name__ for node in model.graph.nodes]
