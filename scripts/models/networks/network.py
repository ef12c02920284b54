"""A network and its inputs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

# Of a size at which a network is exported and another at which it is run, this returns one.
Choice = Callable[[int, int], int]
Inputs = dict[str, Any]


class Composed(nn.Module):  # type: ignore[misc]
    """A function of some modules and of the inputs, as a module. The function is given this module first."""

    def __init__(self, function: Callable[..., Any], **modules: nn.Module) -> None:
        super().__init__()
        self.function = function
        for name, module in modules.items():
            self.add_module(name, module)

    def forward(self, *inputs: torch.Tensor) -> Any:  # noqa: ANN401
        return self.function(self, *inputs)


@dataclass(frozen=True)
class Network:
    name: str
    make: Callable[[], nn.Module]
    draw: Callable[[Choice], Inputs]
    # The opsets at which each of PyTorch's two exporters writes it.
    torchscript: tuple[int, ...] = (17,)
    dynamo: tuple[int, ...] = (20,)
    is_pretrained: bool = False

    def inputs(self, as_exported: bool) -> Inputs:
        torch.manual_seed(int(as_exported))
        return self.draw(lambda exported, other: exported if as_exported else other)

    def module(self) -> nn.Module:
        torch.manual_seed(2)
        module = self.make()
        if not self.is_pretrained:
            randomize(module, self.inputs(as_exported=True))
        return module.eval()


def randomize(module: nn.Module, inputs: Inputs) -> None:
    """Makes every layer matter. With the usual initial weights, many give nearly nothing or have no bias."""
    for name, weight in module.named_parameters():
        if weight.dim() > 1 and weight[0].numel() > 1:
            weight.copy_(torch.randn(weight.shape) / weight[0].numel() ** 0.5)
        else:
            weight.copy_(torch.randn(weight.shape) / 4 + ("bias" not in name))
    module.eval()
    norms = [layer for layer in module.modules() if isinstance(layer, nn.modules.batchnorm._BatchNorm)]
    for norm in norms:
        norm.train().momentum = 0.9
    if norms:
        module(*inputs.values())
