"""Writes, with each format's own library, the files that tests/io/fixtures_test.cpp reads."""

import argparse
import collections
import io
import json
import tarfile
import warnings
import zipfile
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import objects
import quantized
import safetensors.torch
import torch
from objects import tensor
from patterns import COMPLEX_DTYPES, DTYPES, GGUF_DTYPES, NUMPY_DTYPES, Array, as_torch, assorted, pattern


def write_numpy(folder: Path) -> None:
    for major in (1, 2, 3):
        with (folder / f"version{major}.npy").open("wb") as file:
            np.lib.format.write_array(file, pattern((2, 3)), version=(major, 0))
    np.save(folder / "scalar.npy", pattern(()))
    np.save(folder / "empty.npy", pattern((0, 3)))
    np.save(folder / "fortran.npy", np.asfortranarray(pattern((2, 3, 4), "i32")).astype(">i4"))
    np.save(folder / "bfloat16.npy", pattern((2, 3), "bf16"))

    arrays: dict[str, Any] = assorted(NUMPY_DTYPES)
    np.savez(folder / "stored.npz", **arrays)
    np.savez_compressed(folder / "deflated.npz", **arrays)
    swapped: dict[str, Any] = {name: array.astype(array.dtype.newbyteorder(">")) for name, array in arrays.items()}
    np.savez(folder / "big_endian.npz", **swapped)
    np.savez(folder / "no_members.npz")
    np.savez(
        folder / "strings.npz",
        x=pattern((2, 3)),
        note="größe",
        raw=np.array([b"a\0b", b""]),
        table=np.array([["a", "層"], ["😀", ""]], dtype=">U2", order="F"),
        nothing=np.array(None),
    )
    np.savez_compressed(
        folder / "unsupported.npz",
        pattern((2, 3)),
        objects=np.array([{}, 1], dtype=object),
        structured=np.zeros(2, dtype=[("a]'", "<f4", (2,)), ("層", [("b", "<i2")])]),
        strings=np.array(["one", "two"]),
        complex=np.zeros(2, dtype=np.clongdouble),
        dates=np.zeros(2, dtype="datetime64[s]"),
        nine_axes=np.zeros((1,) * 9),
    )


def write_safetensors(folder: Path) -> None:
    tensors = as_torch(assorted(list(DTYPES)))
    float8 = {"float8": tensor(2, 3).to(torch.float8_e4m3fn)}
    safetensors.torch.save_file(tensors | float8, folder / "model.safetensors", metadata={"format": "pt"})

    # The layout of the Hugging Face Hub.
    sharded = folder / "sharded"
    sharded.mkdir(exist_ok=True)
    weight_map = {name: f"model-{1 + i % 2:05}-of-00002.safetensors" for i, name in enumerate(tensors)}
    for shard in set(weight_map.values()):
        safetensors.torch.save_file(
            {name: tensors[name] for name in tensors if weight_map[name] == shard}, sharded / shard
        )
    index = {"metadata": {"total_size": sum(x.nbytes for x in tensors.values())}, "weight_map": weight_map}
    (sharded / "model.safetensors.index.json").write_text(json.dumps(index, indent=2) + "\n")


def write_float8(folder: Path) -> None:
    """Every code of each type, and PyTorch's values for them."""
    codes = torch.arange(256, dtype=torch.uint8).reshape(16, 16)
    names = ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")
    tensors = {name: codes.clone().view(getattr(torch, f"float8_{name}")) for name in names}
    torch.save({name: x.T for name, x in tensors.items()}, folder / "float8.pt")
    values = {f"{name}.values": x.float() for name, x in tensors.items()}
    safetensors.torch.save_file(tensors | values, folder / "float8.safetensors")


def write_gguf(path: Path, arrays: dict[str, Array], order: gguf.GGUFEndian) -> None:
    writer = gguf.GGUFWriter(path, "test", endianess=order)
    writer.add_uint32("test.count", 70_000)
    writer.add_float32("test.epsilon", 0.25)
    writer.add_bool("test.flag", True)
    writer.add_array("test.tokens", ["a", "層"])
    writer.add_array("test.numbers", [1, -2, 300])
    for name, array in arrays.items():
        if name == "bf16":
            writer.add_tensor(name, array.view(np.int16), raw_dtype=gguf.GGMLQuantizationType.BF16)
        else:
            writer.add_tensor(name, array)
    blocks = gguf.quantize(pattern((2, 32)), gguf.GGMLQuantizationType.Q8_0)
    writer.add_tensor("blocks", blocks, raw_dtype=gguf.GGMLQuantizationType.Q8_0)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_big_endian_checkpoint(path: Path, arrays: dict[str, Array]) -> None:
    """Does to torch.save's archive what a big-endian machine would, and has torch.load confirm the result."""
    saved = io.BytesIO()
    torch.save(as_torch({name: array.byteswap() for name, array in arrays.items()}), saved)
    with zipfile.ZipFile(saved) as little, zipfile.ZipFile(path, "w") as big:
        for name in little.namelist():
            big.writestr(zipfile.ZipInfo(name), b"big" if name.endswith("/byteorder") else little.read(name))
    torch.testing.assert_close(torch.load(path), as_torch(arrays), rtol=0, atol=0)


def training_checkpoint() -> dict[str, Any]:
    model = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2))
    model.load_state_dict({"0.weight": tensor(2, 3), "0.bias": tensor(2)}, strict=False)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.0, betas=(0.5, 0.75))
    scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, milestones=[30, 80])
    for parameter in model.parameters():
        parameter.grad = 2 * parameter.detach()
    optimizer.step()
    return {
        "model": model.state_dict(),
        "optimizer": optimizer.state_dict(),
        "scheduler": scheduler.state_dict(),
        "layers": [tensor(2), (tensor(3), "relu")],
        "epoch": 7,
        "integers": [-1, 255, 65_535, -(2**31), 2**31, -(2**63), 2**63 - 1],
        "seed": 2**64 - 1,
        "wide": [2**100, -(2**72)],
        "loss": 0.1,
        "done": True,
        "note": "größe",
        "nothing": None,
        "size": torch.Size([2, 3]),
        "device": torch.device("cuda", 1),
        "dtype": torch.bfloat16,
        "set": {5},
        "frozen": frozenset(["a"]),
        "bytes": b"\x00\x80\xff",
        "no_bytes": b"",
        "bytearray": bytearray(b"\xfe"),
        "counts": collections.defaultdict(int, {(1, "a"): 2}),
        "best": np.float32(0.75),
        "step": np.int16(-3),
        "array": pattern((2, 3), "u32"),
        "fortran": np.asfortranarray(pattern((2, 3), "f64")),
    }


def write_checkpoints(folder: Path) -> None:
    torch.save(as_torch(assorted(list(DTYPES))), folder / "pytorch_model.bin")
    # torch.load cannot swap the untyped storages of the others.
    swappable = [name for name in DTYPES if name not in ("u16", "u32", "u64")]
    write_big_endian_checkpoint(folder / "big_endian.pt", assorted(swappable))
    torch.save(tensor(2, 3), folder / "bare.pt")
    for protocol in (2, 3, 4, 5):
        torch.save(training_checkpoint(), folder / f"training{protocol}.pth", pickle_protocol=protocol)
    torch.save(training_checkpoint(), folder / "legacy.pth", _use_new_zipfile_serialization=False)

    torch.serialization.set_crc32_options(False)
    torch.save(tensor(2, 3), folder / "no_checksums.pt")
    torch.serialization.set_crc32_options(True)

    base = tensor(4, 6)
    tagged: Any = tensor(3)
    tagged.tag = "attribute"
    views = {
        "base": base,
        "tied": base,
        "transposed": base.T,
        "window": base[1:3, 1::2],
        "expanded": base[3].expand(2, 6),
        "past_the_end": base[4:],
        "negated": base._neg_view(),
        "parameter": torch.nn.Parameter(base),
        "tagged": tagged,
    }
    torch.save(views, folder / "views.pt")

    unsupported = {
        "plain": tensor(2, 3),
        "bits": torch.zeros(2, dtype=torch.uint8).view(torch.bits8),
        "float8": tensor(2).to(torch.float8_e5m2),
        "sparse": tensor(2, 3).to_sparse(),
        "quantized": torch.quantize_per_tensor(tensor(2), 0.5, 0, torch.qint8),
        "meta": torch.empty(2, device="meta"),
        "nine_axes": torch.zeros((1,) * 9),
    }
    torch.save(unsupported, folder / "unsupported.pt")

    torch.manual_seed(0)
    torch.save(torch.nn.Linear(1, 1), folder / "module.pt")
    torch.save({"weight": tensor(2), "args": argparse.Namespace(lr=0.1)}, folder / "namespace.pt")
    objects.write_fixtures(folder)
    # Only the names of its members matter. PyTorch no longer writes this format.
    with tarfile.open(folder / "oldest.tar", "w", format=tarfile.PAX_FORMAT) as archive:
        for name in ("sys_info", "pickle", "tensors", "storages"):
            member = tarfile.TarInfo(name)
            member.mtime = 0.5
            archive.addfile(member)
    # Debugging records would hold the paths of this machine.
    script = torch.jit.trace(torch.nn.Identity(), tensor(1)).save_to_buffer()
    with zipfile.ZipFile(io.BytesIO(script)) as whole, zipfile.ZipFile(folder / "torchscript.pt", "w") as stripped:
        for name in whole.namelist():
            if not name.endswith(".debug_pkl"):
                stripped.writestr(zipfile.ZipInfo(name), whole.read(name))


def write_complex(folder: Path) -> None:
    arrays = {name: pattern((2, 3), name) for name in COMPLEX_DTYPES}
    swapped = {name: np.asfortranarray(x).astype(x.dtype.newbyteorder(">")) for name, x in arrays.items()}
    for name, members in (("complex.npz", arrays), ("complex_big_endian_fortran.npz", swapped)):
        np.savez(folder / name, allow_pickle=False, **members)
    write_big_endian_checkpoint(folder / "complex_big_endian.pt", arrays)

    tensors = as_torch(arrays)
    z = tensors["c64"]
    safetensors.torch.save_file({"c64": z}, folder / "complex.safetensors")
    # The first three are views with a flag, over the elements of z as they are.
    others = {
        "conjugated": z.mH,
        "both": z.conj()._neg_view(),
        "negated_part": z.clone().conj().imag,
        "c32": z.to(torch.complex32)[:, 1:],
        "array": arrays["c128"],
        "number": np.complex64(1 - 2j),
    }
    torch.save(tensors | others, folder / "complex.pt")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    # Several of the files are deliberately of deprecated or unusual kinds.
    warnings.simplefilter("ignore")
    write_numpy(folder)
    write_safetensors(folder)
    write_float8(folder)
    write_gguf(folder / "model.gguf", assorted(GGUF_DTYPES), gguf.GGUFEndian.LITTLE)
    write_gguf(folder / "big_endian.gguf", assorted(GGUF_DTYPES), gguf.GGUFEndian.BIG)
    quantized.write_gguf_fixture(folder / "quantized.gguf")
    quantized.write_split_fixture(folder / "split")
    quantized.write_safetensors_fixture(folder / "quantized.safetensors")
    write_checkpoints(folder)
    write_complex(folder)


if __name__ == "__main__":
    main()
