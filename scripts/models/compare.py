"""Compares the pretrained examples with their references. scripts/check-models runs it."""

import argparse
import importlib
import tempfile
from pathlib import Path

import torch
from checking import Setting

MODELS = ["gpt2", "llama", "lora", "minilm", "onnx", "resnet", "whisper"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    for name in MODELS:
        parser.add_argument(f"--{name}", type=Path, metavar="FOLDER")
    arguments = parser.parse_args()

    torch.set_grad_enabled(False)
    for name in MODELS:
        if model := getattr(arguments, name):
            print(f"== {name}", flush=True)
            with tempfile.TemporaryDirectory() as scratch:
                importlib.import_module(f"compare_{name}").compare(Setting(arguments.build, model, Path(scratch)))


if __name__ == "__main__":
    main()
