"""Python's side of an archive past 4 GiB: one member larger than that, and a small one that starts beyond it."""

import argparse
from pathlib import Path

import numpy as np
import torch
from patterns import LARGE_SHAPE, as_torch, pattern


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["write", "checkpoint", "read"])
    parser.add_argument("file", type=Path)
    arguments = parser.parse_args()
    row = pattern(LARGE_SHAPE[1:], "u8")
    if arguments.action == "write":
        np.savez(arguments.file, large=np.broadcast_to(row, LARGE_SHAPE), after=pattern((2, 3)))
        return
    if arguments.action == "checkpoint":
        torch.save(as_torch({"large": np.tile(row, (LARGE_SHAPE[0], 1)), "after": pattern((2, 3))}), arguments.file)
        return
    with np.load(arguments.file) as archive:
        np.testing.assert_array_equal(archive["after"], pattern((2, 3)), strict=True)
        large = archive["large"]
    np.testing.assert_equal((large.shape, large.dtype), (LARGE_SHAPE, row.dtype))
    np.testing.assert_equal(sum(np.array_equal(found, row) for found in large), LARGE_SHAPE[0])


if __name__ == "__main__":
    main()
