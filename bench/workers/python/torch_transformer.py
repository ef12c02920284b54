"""The training step of workers/kiln/transformer.cpp in PyTorch, eager or compiled."""

from collections.abc import Callable
from typing import Any

import torch
from expressions import Array
from serve import Job, Task
from torch.nn.functional import cross_entropy, embedding, gelu, layer_norm, linear, scaled_dot_product_attention


def loss_of(parameters: list[Array], tokens: Array, targets: Array, heads: int) -> Array:
    token_embedding, position_embedding, output, *rest = parameters
    layers = zip(rest[::2], rest[1::2], strict=True)
    (batch, length), width = tokens.shape, token_embedding.shape[1]
    x = embedding(tokens, token_embedding) + position_embedding
    for _ in range(len(rest) // 12):
        parts = linear(layer_norm(x, [width], *next(layers)), *next(layers))
        queries, keys, values = (part.transpose(1, 2) for part in parts.view(batch, length, 3, heads, -1).unbind(2))
        attended = scaled_dot_product_attention(queries, keys, values, is_causal=True)
        x = x + linear(attended.transpose(1, 2).flatten(2), *next(layers))
        hidden = gelu(linear(layer_norm(x, [width], *next(layers)), *next(layers)))
        x = x + linear(hidden, *next(layers))
    logits = linear(layer_norm(x, [width], *next(layers)), output)
    return cross_entropy(logits.flatten(0, 1), targets.flatten())


def training_task(job: Job, transform: Callable[[Any], Any] = lambda function: function) -> Task:
    """`transform` may compile the loss, and with it the backward pass."""
    tokens, targets, *parameters = map(torch.tensor, job.operands)
    optimizer = torch.optim.AdamW([parameter.requires_grad_() for parameter in parameters], fused=True)
    forward = transform(loss_of)

    def step() -> float:
        with torch.enable_grad(), torch.autocast("cpu", torch.bfloat16, enabled=job.autocast):
            loss = forward(parameters, tokens, targets, job.setting)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return float(loss.item())

    step()
    step()
    return Task(step, step)
