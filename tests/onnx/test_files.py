"""Tensors as the onnx package writes them, in each of the ways that they can be stored."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from harness import Refused, assert_same, make_model, run_kiln
from onnx import TensorProto, helper, numpy_helper

TYPES = [name for name in TensorProto.DataType.keys() if name not in ("UNDEFINED", "STRING")]  # noqa: SIM118


def samples(name, shape):
    """Random bits of the type. For one of 8 bits or fewer, 256 elements have every code."""
    dtype = helper.tensor_dtype_to_np_dtype(TensorProto.DataType.Value(name))
    count = int(np.prod(shape))
    if name == "BOOL":
        return (np.arange(count) % 3 == 0).reshape(shape)
    if dtype.itemsize == 1:
        bits = (ml_dtypes.iinfo if "INT" in name else ml_dtypes.finfo)(dtype).bits
        return ((np.arange(count) + 3) % 2**bits).astype(np.uint8).view(dtype).reshape(shape)
    generator = np.random.default_rng(0)
    if "INT" in name:
        return np.frombuffer(generator.bytes(count * dtype.itemsize), dtype).reshape(shape)
    real = generator.normal(size=count)
    return (real + 1j * real[::-1] if "COMPLEX" in name else real).astype(dtype).reshape(shape)


def model_of(tensors, sparse=()):
    model = make_model([], {}, [tensor.name for tensor in tensors] + [tensor.values.name for tensor in sparse])
    model.graph.initializer.extend(tensors)
    model.graph.sparse_initializer.extend(sparse)
    return model


@pytest.mark.parametrize("name", TYPES)
def test_every_type_raw_typed_and_external(name, tmp_path):
    arrays = [samples(name, shape) for shape in [(), (0, 3), (1,), (2,), (7,), (3, 87), (5001,)]]
    raw = [numpy_helper.from_array(x, f"w{i}") for i, x in enumerate(arrays)]
    typed = [helper.make_tensor(t.name, t.data_type, x.shape, x.flatten()) for t, x in zip(raw, arrays, strict=True)]
    assert not any(tensor.HasField("raw_data") for tensor in typed)
    assert_same(run_kiln(model_of(raw), []), arrays)
    # make_tensor saturates the infinities of 8-bit floats.
    assert_same(run_kiln(model_of(typed), []), [numpy_helper.to_array(tensor) for tensor in typed])
    for together in (True, False):
        path = tmp_path / f"{together}.onnx"
        onnx.save(model_of(raw), path, save_as_external_data=True, size_threshold=0, all_tensors_to_one_file=together)
        assert_same(run_kiln(path, []), arrays)


@pytest.mark.parametrize("name", ["FLOAT", "INT64", "BOOL", "FLOAT16", "COMPLEX128", "INT4"])
@pytest.mark.parametrize("positions", [[], [0, 7, 23]])
def test_sparse_initializers_and_constants(name, positions):
    positions = np.array(positions, np.int64)
    values = samples(name, positions.shape)
    dense = np.zeros((2, 3, 4), values.dtype)
    dense.flat[positions] = values
    for indices in (positions, np.stack(np.unravel_index(positions, dense.shape), axis=1)):
        sparse = helper.make_sparse_tensor(
            numpy_helper.from_array(values, "w"), numpy_helper.from_array(indices), dense.shape
        )
        assert_same(run_kiln(model_of([], [sparse]), []), [dense])
        constant = helper.make_node("Constant", [], ["y"], sparse_value=sparse)
        assert_same(run_kiln(make_model([constant], {}, ["y"]), []), [dense])


def test_constants_in_external_data(tmp_path):
    x = samples("FLOAT", (4, 5))
    model = make_model([helper.make_node("Constant", [], ["y"], value=numpy_helper.from_array(x, "c"))], {}, ["y"])
    path = tmp_path / "model.onnx"
    onnx.save(model, path, save_as_external_data=True, size_threshold=0, convert_attribute=True, location="data")
    assert_same(run_kiln(path, []), [x])
    (tmp_path / "data").write_bytes(b"short")
    with pytest.raises(Refused, match="cut off"):
        run_kiln(path, [])


def test_a_tensor_is_not_a_model(tmp_path):
    onnx.save_tensor(numpy_helper.from_array(samples("FLOAT", (3,)), "x"), tmp_path / "input_0.pb")
    with pytest.raises(Refused, match="not an ONNX model"):
        run_kiln(tmp_path / "input_0.pb", [])
