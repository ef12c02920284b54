"""Exports networks to ONNX, and keeps the files, since that takes much longer than running them."""

import hashlib
import logging
import shutil
import warnings
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from networks.network import Network


def export(network: Network, dynamo: bool, opset: int, path: Path) -> None:
    """The axes whose sizes differ between the network's two sets of inputs are left open."""
    inputs, others = network.inputs(as_exported=True), network.inputs(as_exported=False)
    open_axes = {name: [i for i in range(x.dim()) if x.shape[i] != others[name].shape[i]] for name, x in inputs.items()}
    module, arguments = network.module(), tuple(inputs.values())
    settings: dict[str, Any]
    if dynamo:
        shapes = torch.export.ShapesCollection()
        for name, axes in open_axes.items():
            shapes[inputs[name]] = dict.fromkeys(axes, torch.export.Dim.DYNAMIC)
        settings = {"dynamic_shapes": shapes.dynamic_shapes(module, arguments), "verbose": False}
    else:
        settings = {"dynamic_axes": {name: {i: f"{name}_{i}" for i in axes} for name, axes in open_axes.items()}}
    logging.disable(logging.WARNING)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module, arguments, path, input_names=list(inputs), opset_version=opset, dynamo=dynamo, **settings
        )
    logging.disable(logging.NOTSET)


class Exports:
    """A folder of exported networks. It is emptied when their sources or the libraries change."""

    def __init__(self, folder: Path) -> None:
        sources = [file.read_text(encoding="utf-8") for file in sorted(Path(__file__).parent.glob("*.py"))]
        versions = [version(name) for name in ("torch", "torchvision", "onnxscript", "timm", "transformers")]
        self.folder = folder / hashlib.sha256(repr(sources + versions).encode()).hexdigest()[:16]
        if folder.exists() and not self.folder.exists():
            shutil.rmtree(folder)

    def file(self, network: Network, dynamo: bool, opset: int) -> Path:
        folder = self.folder / f"{network.name}-{'dynamo' if dynamo else 'torchscript'}-{opset}"
        if not folder.exists():
            partial = folder.with_suffix(".partial")
            partial.mkdir(parents=True, exist_ok=True)
            export(network, dynamo, opset, partial / "model.onnx")
            partial.rename(folder)
        return folder / "model.onnx"

    def files(self, network: Network) -> list[Path]:
        ways = [(False, opset) for opset in network.torchscript] + [(True, opset) for opset in network.dynamo]
        return [self.file(network, dynamo, opset) for dynamo, opset in ways]
