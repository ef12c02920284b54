"""Trained models that are not published as ONNX files."""

from pathlib import Path

import timm
import torch
import transformers
from safetensors.torch import load_file
from torch import nn

from networks.language import decoder_inputs, decoder_step
from networks.network import Composed, Network


def resnet(folder: Path) -> Network:
    def make() -> nn.Module:
        model = timm.create_model("resnet18")
        model.load_state_dict(load_file(folder / "model.safetensors"))
        return model

    return Network(
        "resnet", make, lambda n: {"image": torch.randn(n(2, 1), 3, n(224, 427), n(224, 640))}, is_pretrained=True
    )


def decoder(folder: Path) -> Network:
    config = transformers.AutoConfig.from_pretrained(folder)
    return Network(
        "decoder",
        lambda: Composed(decoder_step, model=transformers.AutoModelForCausalLM.from_pretrained(folder).float()),
        decoder_inputs(config.num_hidden_layers, config.num_key_value_heads, config.head_dim),
        is_pretrained=True,
    )
