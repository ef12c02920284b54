"""The elements that both sides of a check expect. tests/io/pattern.h computes the same ones."""

import math
from typing import Any

import ml_dtypes
import numpy as np
import torch
from numpy.typing import NDArray

Array = NDArray[Any]

# Under Kiln's names.
DTYPES: dict[str, Any] = {
    "f32": np.float32,
    "f64": np.float64,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "i64": np.int64,
    "i32": np.int32,
    "i16": np.int16,
    "i8": np.int8,
    "u8": np.uint8,
    "u16": np.uint16,
    "u32": np.uint32,
    "u64": np.uint64,
    "bool": np.bool_,
}
COMPLEX_DTYPES: dict[str, Any] = {"c64": np.complex64, "c128": np.complex128}
NUMPY_DTYPES = [name for name in DTYPES if name != "bf16"]
GGUF_DTYPES = [name for name in DTYPES if name[0] in "fi" or name == "bf16"]

NON_ASCII_NAME = "層/größe"

# Each row of the archive past 4 GiB is the same pattern of u8.
LARGE_SHAPE = (65_600, 65_537)


def pattern(shape: tuple[int, ...], dtype: str = "f32") -> Array:
    """Floats count in quarters, complex numbers are x + (1 - 2x)i for those, and integers use all their bits."""
    index = np.arange(math.prod(shape), dtype=np.uint64)
    values: Array
    if dtype == "bool":
        values = index % 3 == 0
    elif dtype in COMPLEX_DTYPES:
        real = pattern(shape, "f64")
        return np.asarray(real + 1j * (1 - 2 * real), dtype=COMPLEX_DTYPES[dtype])
    elif "f" in dtype:
        values = (index.astype(np.float64) - 3) / 4
    else:
        values = (index + 1) * np.uint64(0x9E3779B97F4A7C15)
    return values.astype(DTYPES[dtype]).reshape(shape)


def assorted(dtypes: list[str]) -> dict[str, Array]:
    """A matrix of each dtype, and the shapes and names that formats tend to get wrong."""
    return {name: pattern((2, 3), name) for name in dtypes} | {
        "scalar": pattern(()),
        "empty": pattern((0, 3)),
        NON_ASCII_NAME: pattern((2, 3, 4)),
    }


def as_torch(arrays: dict[str, Array]) -> dict[str, torch.Tensor]:
    return {
        name: torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
        if array.dtype == ml_dtypes.bfloat16
        else torch.from_numpy(array)
        for name, array in arrays.items()
    }
