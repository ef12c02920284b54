"""The training step of workers/kiln/transformer.cpp in JAX, as one compiled function."""

from functools import partial

import jax
from expressions import Array
from jax import numpy as jnp
from serve import Job, Task

# The steps so far, the parameters, and the running means of their gradients and of the squares of those.
State = tuple[Array, list[Array], list[Array], list[Array]]


def layer_norm(x: Array, weight: Array, bias: Array) -> Array:
    centered = x - x.mean(1, keepdims=True)
    return centered * jax.lax.rsqrt((centered * centered).mean(1, keepdims=True) + 1e-5) * weight + bias


def loss_of(job: Job, parameters: list[Array], tokens: Array, targets: Array) -> Array:
    dtype = jnp.bfloat16 if job.autocast else jnp.float32

    def product(a: Array, b: Array) -> Array:
        return (a.astype(dtype) @ b.astype(dtype)).astype(jnp.float32)

    def linear(x: Array, weight: Array, bias: Array) -> Array:
        return product(x, weight.T) + bias

    token_embedding, position_embedding, output, *rest = parameters
    layers = zip(rest[::2], rest[1::2], strict=True)
    batch, length = tokens.shape
    x = (token_embedding[tokens] + position_embedding).reshape(batch * length, -1)
    for _ in range(len(rest) // 12):
        parts = linear(layer_norm(x, *next(layers)), *next(layers))
        queries, keys, values = parts.reshape(batch, length, 3, job.setting, -1).transpose(2, 0, 3, 1, 4)
        scores = product(queries, keys.mT) * keys.shape[-1] ** -0.5
        attended = product(jax.nn.softmax(jnp.where(jnp.tri(length, dtype=bool), scores, -jnp.inf)), values)
        x = x + linear(attended.swapaxes(1, 2).reshape(x.shape), *next(layers))
        hidden = jax.nn.gelu(linear(layer_norm(x, *next(layers)), *next(layers)), approximate=False)
        x = x + linear(hidden, *next(layers))
    logits = product(layer_norm(x, *next(layers)), output.T)
    return (jax.nn.logsumexp(logits, 1) - logits[jnp.arange(len(logits)), targets.ravel()]).mean()


def adamw_step(job: Job, state: State, tokens: Array, targets: Array) -> tuple[State, Array]:
    """With PyTorch's defaults. Returns the next state and the loss."""
    rate, beta1, beta2, epsilon, decay = 1e-3, 0.9, 0.999, 1e-8, 1e-2
    steps, parameters, means, squares = state
    loss, gradients = jax.value_and_grad(partial(loss_of, job))(parameters, tokens, targets)
    steps += 1
    means = jax.tree.map(lambda mean, gradient: beta1 * mean + (1 - beta1) * gradient, means, gradients)
    squares = jax.tree.map(lambda square, gradient: beta2 * square + (1 - beta2) * gradient**2, squares, gradients)
    step_size, correction = rate / (1 - beta1**steps), jax.lax.rsqrt(1 - beta2**steps)

    def updated(parameter: Array, mean: Array, square: Array) -> Array:
        return parameter * (1 - rate * decay) - step_size * mean / (jnp.sqrt(square) * correction + epsilon)

    return (steps, jax.tree.map(updated, parameters, means, squares), means, squares), loss


def training_task(job: Job) -> Task:
    tokens, targets, *parameters = map(jnp.array, job.operands)
    means, squares = (jax.tree.map(jnp.zeros_like, parameters) for _ in range(2))
    state = (jnp.zeros((), jnp.float32), parameters, means, squares)
    # Donating the state lets XLA update it in place.
    compiled = jax.jit(partial(adamw_step, job), donate_argnums=0)

    def step() -> float:
        nonlocal state
        state, loss = jax.block_until_ready(compiled(state, tokens, targets))
        return float(loss)

    step()
    step()
    return Task(step, step)
