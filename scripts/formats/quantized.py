"""Quantized fixtures from the gguf and safetensors packages, and their reading of Kiln's quantized files."""

import contextlib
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

# Kiln's encoders for these give the package's bytes.
SMALL_BLOCKS = ["q8_0", "q4_0", "q4_1", "q5_0", "q5_1"]
LARGE_BLOCKS = ["q4_k", "q5_k", "q6_k"]

# The positions of the f16 factors in the types whose blocks do not just begin with one.
FACTORS = {
    **dict.fromkeys(["q4_1", "q5_1", "q4_k", "q5_k"], (0, 2)),
    **dict.fromkeys(["q3_k", "q6_k", "tq1_0", "tq2_0"], (-2,)),
    "q2_k": (-4, -2),
}


def gguf_type(scheme: str) -> gguf.GGMLQuantizationType:
    return gguf.GGMLQuantizationType[scheme.upper()]


def decode(blocks: Array, scheme: str) -> Array:
    # Scales may be infinite.
    with np.errstate(all="ignore"):
        return np.asarray(gguf.dequantize(blocks, gguf_type(scheme)))


def decodable_schemes() -> list[str]:
    """Every quantized type that the package decodes."""
    schemes = []
    for kind, (values, size) in gguf.GGML_QUANT_SIZES.items():
        if values > 1:
            with contextlib.suppress(NotImplementedError):
                gguf.dequantize(np.zeros(size, dtype=np.uint8), kind)
                schemes.append(kind.name.lower())
    return schemes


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
    """A block for each of some ordinary and extreme scales, in which every other field is random."""
    size = gguf.GGML_QUANT_SIZES[gguf_type(scheme)][1]
    blocks = np.random.RandomState(size).randint(0, 256, (6 if scheme == "mxfp4" else 3, size), dtype=np.uint8)
    factors = np.array([-0.0123, 0.0, -np.inf], dtype=np.float16).view(np.uint8).reshape(3, 2)
    if scheme == "mxfp4":
        blocks[:, 0] = [0, 1, 2, 127, 254, 255]
    elif scheme == "nvfp4":
        blocks[:, :4] = [[0, 1, 7, 8], [0x38, 0x55, 0x78, 0x7E], [0x7F, 0x80, 0xB9, 0xFF]]
    elif scheme == "iq1_m":
        nibbles = np.stack([factors << 4, factors & 0xF0], axis=-1).reshape(3, 4)
        blocks[:, -7::2] = (blocks[:, -7::2] & 0x0F) | nibbles
    else:
        for position, multiple in zip(FACTORS.get(scheme, (0,)), (1, 3), strict=False):
            blocks[:, [position, position + 1]] = (factors.view(np.float16) * np.float16(multiple)).view(np.uint8)
    return blocks


def write_and_close(writer: gguf.GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_gguf_fixture(path: Path) -> None:
    writer = gguf.GGUFWriter(path, "test")
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_tensor("input", awkward_blocks())
    for scheme in SMALL_BLOCKS:
        writer.add_tensor(f"{scheme}.encoded", encode(awkward_blocks(), scheme), raw_dtype=gguf_type(scheme))
    for scheme in decodable_schemes():
        writer.add_tensor(scheme, random_blocks(scheme), raw_dtype=gguf_type(scheme))
        writer.add_tensor(f"{scheme}.values", decode(random_blocks(scheme), scheme))
    write_and_close(writer)


def write_split_fixture(folder: Path) -> None:
    """The blocks of that fixture in three parts. Only the first, which has no tensors, states the alignment."""
    folder.mkdir(exist_ok=True)
    writer = gguf.GGUFWriter(folder / "blocks.gguf", "test", split_max_tensors=12, small_first_shard=True)
    writer.add_custom_alignment(8)
    for scheme in decodable_schemes():
        writer.add_tensor(scheme, random_blocks(scheme), raw_dtype=gguf_type(scheme))
    write_and_close(writer)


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
    if not scheme.startswith("int"):
        return decode(codes, scheme)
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


def check_random_blocks(path: Path) -> None:
    """Kiln's values for random bytes of each type have the package's bits, but for those of a NaN."""
    tensors = {x.name: x for x in gguf.GGUFReader(path).tensors}
    for scheme in decodable_schemes():
        np.testing.assert_equal(tensors[scheme].tensor_type, gguf_type(scheme))
        both = (tensors[f"{scheme}.values"].data, decode(tensors[scheme].data, scheme))
        found, expected = (np.where(np.isnan(x), np.float32("nan"), x).view(np.uint32) for x in both)
        np.testing.assert_array_equal(found, expected, err_msg=scheme, strict=True)
