"""Runs ONNX models in Kiln, through the program that KILN_ONNX_RUNNER names, and compares what they give."""

import atexit
import functools
import json
import os
import subprocess
import tempfile
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
from onnx import helper, numpy_helper

DEVICE = os.environ.get("KILN_TEST_DEVICE", "cpu")


class Refused(Exception):
    """The model did not load."""


class Failed(Exception):
    """The model loaded, and a call of it threw one of Kiln's errors."""


def widened(array):
    """The array in a dtype that an .npz can hold. Kiln holds the narrow types in the same ones."""
    array = np.asarray(array)
    if array.dtype.type.__module__ != "ml_dtypes":
        return array
    return array.astype({"i": np.int8, "u": np.uint8}.get(array.dtype.name[0], np.float32))


@functools.cache
def runner():
    scratch = tempfile.TemporaryDirectory()
    process = subprocess.Popen(os.environ["KILN_ONNX_RUNNER"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    atexit.register(scratch.cleanup)
    atexit.register(process.communicate)
    return process, Path(scratch.name)


def run_kiln(model, inputs, **settings):
    """The outputs of a ModelProto or a file. The inputs are a list of arrays, lists of arrays and Nones."""
    process, scratch = runner()
    if isinstance(model, onnx.ModelProto):
        onnx.save(model, scratch / "model.onnx")
        model = scratch / "model.onnx"
    arrays = {}
    for i, value in enumerate(inputs):
        if isinstance(value, list):
            arrays |= {f"{i}.length": len(value)} | {f"{i}.{k}": widened(x) for k, x in enumerate(value)}
        elif value is not None:
            arrays[str(i)] = widened(value)
    np.savez(scratch / "inputs.npz", **arrays)
    files = {"model": model, "inputs": scratch / "inputs.npz", "outputs": scratch / "outputs.npz"}
    print(json.dumps({"device": DEVICE} | files | settings, default=str), file=process.stdin, flush=True)
    outcome, _, cause = process.stdout.readline().strip().partition(": ")
    if not outcome:
        runner.cache_clear()
        raise RuntimeError(f"the runner ended with status {process.wait()}")
    if outcome != "ok":
        raise {"refused": Refused, "failed": Failed}[outcome](cause.removeprefix(f"load: {model}: "))

    with np.load(files["outputs"]) as file:

        def tensor(key):
            return file[key].astype(ml_dtypes.bfloat16) if f"{key}.bf16" in file else file.get(key)

        def value(i):
            if f"{i}.length" in file:
                return [tensor(f"{i}.{k}") for k in range(file[f"{i}.length"])]
            return tensor(str(i))

        return [value(i) for i in range(1 + max((int(key.split(".")[0]) for key in file), default=-1))]


def run_onnxruntime(model, inputs):
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    session = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    return session.run(None, {info.name: x for info, x in zip(session.get_inputs(), inputs, strict=True)})


def run_reference(model, inputs):
    """With the onnx package's own implementation, for what ONNX Runtime lacks."""
    from onnx.reference import ReferenceEvaluator

    return ReferenceEvaluator(model).run(
        None, {info.name: x for info, x in zip(model.graph.input, inputs, strict=True)}
    )


def assert_same(actual, expected, rtol=0, atol=0):
    """Compares lists of outputs. Floats must be within the tolerance, and all else must be equal."""
    actual = actual + [None] * (len(expected) - len(actual))
    assert len(actual) == len(expected), f"{len(actual)} values for {len(expected)}"
    for got, wanted in zip(actual, expected, strict=True):
        if wanted is None or got is None:
            assert got is None and wanted is None, "only one of the two is an empty optional"
        elif isinstance(wanted, list):
            assert isinstance(got, list), "a tensor for a sequence"
            assert_same(got, wanted, rtol, atol)
        else:
            wanted = np.asarray(wanted)
            dtype = wanted.dtype if wanted.dtype == ml_dtypes.bfloat16 else widened(wanted).dtype
            assert (got.dtype, got.shape) == (dtype, wanted.shape), (
                f"{got.dtype} {got.shape} for {dtype} {wanted.shape}"
            )
            if widened(wanted).dtype.kind in "fc":
                np.testing.assert_allclose(widened(got), widened(wanted), rtol=rtol, atol=atol)
            else:
                np.testing.assert_array_equal(got, widened(wanted))


def make_model(nodes, inputs, outputs, weights=None, opset=21, functions=()):
    """`inputs` and `weights` are arrays by name, and `outputs` are names. The sizes of the inputs are left open."""

    def declared(name, value):
        x = np.asarray(value[0] if isinstance(value, list) else value)
        make = helper.make_tensor_sequence_value_info if isinstance(value, list) else helper.make_tensor_value_info
        return make(name, helper.np_dtype_to_tensor_dtype(x.dtype), [None] * x.ndim)

    graph = helper.make_graph(
        nodes,
        "test",
        [declared(name, value) for name, value in inputs.items()],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(np.asarray(x), name) for name, x in (weights or {}).items()],
    )
    opsets = [helper.make_opsetid("", opset)]
    opsets += [helper.make_opsetid(domain, 1) for domain in sorted({node.domain for node in nodes} - {""})]
    version = max(8, helper.find_min_ir_version_for(opsets[:1]))
    return helper.make_model(graph, opset_imports=opsets, ir_version=version, functions=functions)


def check_model(model, inputs, rtol=1e-5, atol=1e-6, reference=run_onnxruntime):
    """Kiln must agree with the reference, with and without its optimizations."""
    expected = reference(model, inputs)
    for optimize in (True, False):
        assert_same(run_kiln(model, inputs, optimize=optimize), expected, rtol, atol)


def node_model(operator, inputs, outputs=1, opset=21, stored=(), **attributes):
    """A model of one node, and its inputs. A None is left out, and the positions in `stored` become initializers."""
    domain, _, name = operator.rpartition(".")
    names = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
    given = {names[i]: x for i, x in enumerate(inputs) if x is not None and i not in stored}
    given = {key: x if isinstance(x, list) else np.asarray(x) for key, x in given.items()}
    weights = {names[i]: inputs[i] for i in stored if inputs[i] is not None}
    results = [f"y{i}" for i in range(outputs)]
    node = helper.make_node(name, names, results, domain=domain, **attributes)
    return make_model([node], given, results, weights, opset), list(given.values())


def check_node(operator, inputs, rtol=1e-5, atol=1e-6, reference=run_onnxruntime, **settings):
    check_model(*node_model(operator, inputs, **settings), rtol, atol, reference)


def check_node_gradients(operator, inputs, **settings):
    """Checks the gradient of each float64 input against finite differences."""
    assert any(isinstance(x, np.ndarray) and x.dtype == np.float64 for x in inputs)
    run_kiln(*node_model(operator, inputs, **settings), gradients=True)
