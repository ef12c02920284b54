"""The array code of workers/kiln/fusion.cpp, written once for both JAX and PyTorch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from serve import Job

Array = Any


@dataclass
class Expressions:
    """A method is named after the job's operation. The members are the library's module and two of its functions."""

    xp: Any
    rsqrt: Callable[[Array], Array]
    vjp: Callable[..., Any]

    def function(self, job: Job) -> Callable[..., Any]:
        """It returns the result. If the job has gradients, it returns a tuple of those and then the result."""
        forward: Callable[..., Array] = getattr(self, job.operation)

        def with_gradients(*operands: Array) -> tuple[Array, ...]:
            result, backward = self.vjp(forward, *operands[:-1])
            return *backward(operands[-1]), result

        return with_gradients if job.gradients else forward

    def twelve_operations(self, a: Array, b: Array, c: Array) -> Array:
        t = a * b + c
        u = self.xp.maximum(t, a) - b * 0.5
        return (self.xp.clip(abs(u) * c + t, max=4) + a) * (u - c)

    def exp_sin_log(self, a: Array, b: Array, c: Array) -> Array:
        return self.xp.exp(a) * self.xp.sin(b) + self.xp.log(c)

    def rms_norm_by_hand(self, x: Array, weight: Array) -> Array:
        return x * self.rsqrt((x * x).mean(1, keepdims=True) + 1e-5) * weight

    def softmax_by_hand(self, x: Array) -> Array:
        e = self.xp.exp(x - self.xp.amax(x, 1, keepdims=True))
        return e / e.sum(1, keepdims=True)

    def layer_norm_by_hand(self, x: Array, weight: Array, bias: Array) -> Array:
        centered = x - x.mean(1, keepdims=True)
        return centered * self.rsqrt((centered * centered).mean(1, keepdims=True) + 1e-5) * weight + bias

    def stencil(self, u: Array) -> Array:
        return 0.2 * (u[1:-1, 1:-1] + u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])

    def distances(self, a: Array, b: Array) -> Array:
        return self.xp.sqrt(self.xp.square(a[:, None] - b[None]).sum(2))
