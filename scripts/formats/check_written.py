"""Reads, with each format's own library, the files that `kiln_formats write` has written."""

import argparse
import zipfile
from collections.abc import Mapping
from pathlib import Path

import gguf
import ml_dtypes
import numpy as np
import quantized
import safetensors
import safetensors.torch
import torch
from patterns import COMPLEX_DTYPES, DTYPES, GGUF_DTYPES, NUMPY_DTYPES, Array, as_torch, assorted, pattern


def expected(dtypes: list[str]) -> dict[str, Array]:
    return assorted(dtypes) | {"transposed": pattern((300, 70)).T}


def check_arrays(found: Mapping[str, Array], wanted: Mapping[str, Array]) -> None:
    np.testing.assert_equal(sorted(found), sorted(wanted))
    for name, array in wanted.items():
        np.testing.assert_array_equal(found[name], array, err_msg=name, strict=True)


def check_numpy(folder: Path) -> None:
    wanted = expected(NUMPY_DTYPES)
    for name, method in (("stored.npz", zipfile.ZIP_STORED), ("deflated.npz", zipfile.ZIP_DEFLATED)):
        check_arrays(np.load(folder / name), wanted)
        with zipfile.ZipFile(folder / name) as archive:
            np.testing.assert_equal({member.compress_type for member in archive.infolist()}, {method})
    check_arrays(np.load(folder / "no_members.npz"), {})
    files = {name: array for name, array in wanted.items() if name.isascii()} | {"vector": pattern((5,))}
    check_arrays({path.stem: np.load(path) for path in folder.glob("*.npy")}, files)


def check_safetensors(path: Path) -> None:
    torch.testing.assert_close(safetensors.torch.load_file(path), as_torch(expected(list(DTYPES))), rtol=0, atol=0)
    with safetensors.safe_open(path, "pt") as file:
        np.testing.assert_equal(file.metadata(), {"format": "pt", "note": 'a "層"\n'})


def check_gguf(path: Path) -> None:
    reader = gguf.GGUFReader(path)
    found = {
        # The reader gives bfloat16 as bytes.
        x.name: x.data.view(ml_dtypes.bfloat16) if x.tensor_type == gguf.GGMLQuantizationType.BF16 else x.data
        for x in reader.tensors
    }
    check_arrays(found, expected(GGUF_DTYPES))
    metadata = {
        "general.architecture": (["STRING"], "test"),
        "test.count": (["UINT32"], 70_000),
        "test.epsilon": (["FLOAT32"], 0.25),
        "test.flag": (["BOOL"], True),
        "test.tokens": (["ARRAY", "STRING"], ["a", "層"]),
        "test.numbers": (["ARRAY", "INT32"], [1, -2, 300]),
    }
    for key, wanted in metadata.items():
        field = reader.fields[key]
        np.testing.assert_equal(([kind.name for kind in field.types], field.contents()), wanted, err_msg=key)


def check_complex(folder: Path) -> None:
    wanted = {name: pattern((300, 70), name).T for name in COMPLEX_DTYPES}
    check_arrays(np.load(folder / "complex.npz"), wanted)
    tensors = as_torch({"u8": pattern((3,), "u8"), "c64": wanted["c64"]})
    torch.testing.assert_close(safetensors.torch.load_file(folder / "complex.safetensors"), tensors, rtol=0, atol=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    check_numpy(folder)
    check_safetensors(folder / "model.safetensors")
    check_gguf(folder / "model.gguf")
    check_complex(folder)
    quantized.check_safetensors(folder / "quantized.safetensors")
    quantized.check_gguf(folder / "quantized.gguf")
    quantized.check_safetensors(folder / "random_blocks.safetensors")
    quantized.check_random_blocks(folder / "random_blocks.gguf")


if __name__ == "__main__":
    main()
