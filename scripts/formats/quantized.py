"""Quantized fixtures from the gguf and safetensors packages, and their reading of Kiln's quantized files."""

import json
import math
import re
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import safetensors
import safetensors.numpy
from patterns import Array

# The package can encode only the first five.
SMALL_BLOCKS = ["q8_0", "q4_0", "q4_1", "q5_0", "q5_1"]
LARGE_BLOCKS = ["q4_k", "q5_k", "q6_k"]


def gguf_type(scheme: str) -> gguf.GGMLQuantizationType:
    return gguf.GGMLQuantizationType[scheme.upper()]


def encode(values: Array, scheme: str) -> Array:
    # The reciprocal of a tiny scale overflows.
    with np.errstate(all="ignore"):
        return np.asarray(gguf.quantize(values, gguf_type(scheme)))


def awkward_blocks() -> Array:
    """Rows of 32 on which a near miss of the package's arithmetic gives other bytes."""
    random = np.random.RandomState(0)
    steps = np.arange(31) - 15
    rows = [np.zeros(32), np.full(32, -0.0), np.full(32, 3.0), np.tile([2.0, -2.0], 16), np.tile([-2.0, 2.0], 16)]
    # Ties for each type, and the floats beside them.
    for extreme in (127, -8, 16):
        ties = np.append(extreme, (steps + 0.5) % abs(extreme) * np.sign(steps)).astype(np.float32)
        rows += [ties, ties * np.float32(0.3), np.append(extreme, np.nextafter(ties[1:], np.float32(0)))]
    rows += [np.append(top, np.append(0, np.arange(30) % top + 0.5)) for top in (15, 31)]
    rows += [random.standard_normal(32) * size for size in (1e-44, 1e-39, 3e-37, 1e-8, 1e-4, 1, 1e4)]
    rows.append(random.standard_normal(32) + 10)
    # Ties only once the product with the scale's reciprocal has been rounded.
    rows += [np.append([-3, tie], np.zeros(30)) for tie in (-2.8125, -2.90625)]
    return np.array(rows, dtype=np.float32)


def random_blocks(scheme: str) -> Array:
    """Two blocks in which every field varies. Their f16 factors are finite."""
    size = gguf.GGML_QUANT_SIZES[gguf_type(scheme)][1]
    blocks = np.random.RandomState(size).randint(0, 256, (2, size), dtype=np.uint8)
    blocks[:, [1, 3, -1]] &= 0xBF
    return blocks


def write_gguf_fixture(path: Path) -> None:
    writer = gguf.GGUFWriter(path, "test")
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_tensor("input", awkward_blocks())
    for scheme in SMALL_BLOCKS:
        writer.add_tensor(f"{scheme}.encoded", encode(awkward_blocks(), scheme), raw_dtype=gguf_type(scheme))
    for scheme in SMALL_BLOCKS + LARGE_BLOCKS:
        writer.add_tensor(scheme, random_blocks(scheme), raw_dtype=gguf_type(scheme))
        writer.add_tensor(f"{scheme}.values", gguf.dequantize(random_blocks(scheme), gguf_type(scheme)))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_safetensors_fixture(path: Path) -> None:
    """Version 1 of Kiln's layout, which must load for good."""
    tensors: dict[str, Array] = {
        "bytes": np.array([[-128, 0, 127], [1, 2, 3]], dtype=np.int8),
        "bytes.scale": np.array([0.5, 2], dtype=np.float32),
        "bytes.zero_point": np.array([-1, 2], dtype=np.int8),
        "nibbles": np.array([0x79, 0xF0, 0x02], dtype=np.uint8),
        "nibbles.scale": np.array(0.25, dtype=np.float32),
        "pairs": np.array([0x78, 0x10], dtype=np.uint8),
        "pairs.scale": np.array([[1, 3]], dtype=np.float32),
        "pairs.zero_point": np.array([[-8, 1]], dtype=np.int8),
        "blocks": encode(np.arange(32, dtype=np.float32).reshape(1, 32) % 16 - 8, "q4_0"),
    }
    schemes = {
        "blocks": ("q4_0", [1, 32]),
        "bytes": ("int8_affine.per_channel(-2)", [2, 3]),
        "nibbles": ("int4_symmetric", [5]),
        "pairs": ("int4_affine.per_block(2)", [1, 4]),
    }
    records = {
        name: {"scheme": scheme, "shape": shape}
        | {field: f"{name}.{field}" for field in ("scale", "zero_point") if f"{name}.{field}" in tensors}
        for name, (scheme, shape) in schemes.items()
    }
    description = json.dumps({"version": 1, "tensors": records})
    safetensors.numpy.save_file(tensors, path, metadata={"kiln.quantization": description})


def dequantize(tensors: dict[str, Array], name: str, record: dict[str, Any]) -> Array:
    """By the layout in docs/files.md."""
    scheme, shape, codes = record["scheme"], record["shape"], tensors[name]
    if scheme.startswith("q"):
        return np.asarray(gguf.dequantize(codes, gguf_type(scheme)))
    if scheme.startswith("int4"):
        halves = np.stack([codes << 4, codes], axis=-1).view(np.int8) >> 4
        codes = halves.reshape(-1)[: math.prod(shape)].reshape(shape)

    def for_each_element(parameters: Array) -> Array:
        if block := re.search(r"per_block\((\d+)\)", scheme):
            return np.repeat(parameters, int(block[1]), axis=-1)
        if channel := re.search(r"per_channel\((-?\d+)\)", scheme):
            return parameters.reshape([-1 if axis == int(channel[1]) % len(shape) else 1 for axis in range(len(shape))])
        return parameters

    steps = codes.astype(np.float32)
    if "zero_point" in record:
        steps -= for_each_element(tensors[record["zero_point"]])
    return steps * for_each_element(tensors[record["scale"]])


def check_safetensors(path: Path) -> None:
    tensors = safetensors.numpy.load_file(path)
    with safetensors.safe_open(path, "np") as file:
        description = json.loads(file.metadata()["kiln.quantization"])
    np.testing.assert_equal(description["version"], 1)
    np.testing.assert_equal(
        {f"{name}.values" for name in description["tensors"]}, {n for n in tensors if "values" in n}
    )
    for name, record in description["tensors"].items():
        found = dequantize(tensors, name, record)
        np.testing.assert_array_equal(found, tensors[f"{name}.values"], err_msg=name, strict=True)


def check_gguf(path: Path) -> None:
    reader = gguf.GGUFReader(path)
    np.testing.assert_equal(reader.fields["general.quantization_version"].contents(), gguf.GGML_QUANT_VERSION)
    tensors = {x.name: x for x in reader.tensors}
    for scheme in SMALL_BLOCKS + LARGE_BLOCKS:
        np.testing.assert_equal(tensors[scheme].tensor_type, gguf_type(scheme))
        found = gguf.dequantize(tensors[scheme].data, gguf_type(scheme))
        np.testing.assert_array_equal(found, tensors[f"{scheme}.values"].data, err_msg=scheme, strict=True)
    for scheme in SMALL_BLOCKS:
        np.testing.assert_array_equal(tensors[scheme].data, encode(tensors["input"].data, scheme), err_msg=scheme)
