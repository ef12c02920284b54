"""Networks that are mostly control flow, indexing or arithmetic."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn, randint, randn

from networks.network import Choice, Composed, Inputs, Network


class Search(nn.Module):  # type: ignore[misc]
    """Its loops and its condition depend on the data, and it collects a list."""

    def __init__(self) -> None:
        super().__init__()
        self.step = nn.Linear(6, 6)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        state, states = torch.zeros_like(x[0]), []
        for i in range(x.size(0)):
            state = self.step(state + x[i]).tanh()
            if state.sum() > 0:
                state = state.flip(-1) * 2
            states.append(state)
        count = torch.zeros((), dtype=torch.int64)
        while x.abs().max() > 0.1:
            x, count = x / 2, count + 1
        return torch.stack(states), x, count


def branches(m: nn.Module, x: Tensor) -> tuple[Tensor, ...]:
    return tuple(torch.cond(sign * x.sum() > 0, lambda y: m.step(y), lambda y: y.cos(), (x,)) for sign in (1, -1))


def indexing(_: nn.Module, x: Tensor, index: Tensor) -> tuple[Tensor, ...]:
    written = x.clone()
    written[..., 1:-1:2] = 2.0
    written[written < -1] = 0.5
    written[torch.arange(x.shape[0]), index[:1]] = 7.0
    spread = index[None, :, None].expand(x.shape[0], -1, x.shape[2])
    return (
        written,
        x[:, index, index % 3],
        x[index % 2, :, -index],
        x[x > 0.5],
        (x > 1).nonzero(),
        x.gather(1, spread),
        x.scatter_add(1, spread, x[:, index]),
        torch.zeros_like(x[0]).index_put((index,), x[1, index], accumulate=True),
        F.one_hot(index, 6),
        x.roll(2, 1).flip(0, 2).tril(1),
        x.repeat_interleave(2, 1).repeat(1, 1, 2),
        *x.sort(1, descending=True),
    )


def arithmetic(_: nn.Module, x: Tensor, index: Tensor) -> tuple[Tensor, ...]:
    signed = index - 3
    return (
        torch.einsum("bij,bkj->bik", x, x),
        torch.einsum("...ij,...ik,...il->...jkl", x, x, x),
        x.cumsum(1),
        x.logsumexp((0, 2)),
        x.std(1),
        x.norm(1, -1),
        F.normalize(x, dim=1),
        x.prod(2),
        x.argmin(1),
        torch.atan2(x, x.flip(1)),
        torch.where(x > 0, x.erf(), F.softplus(x) ** 1.5),
        (4 * x).round() % 3,
        signed % 2,
        signed.div(2, rounding_mode="floor"),
        signed.div(2, rounding_mode="trunc"),
        (x > 0).any(1) ^ (x < 1).all(1),
    )


def indexed(n: Choice) -> Inputs:
    return {"x": randn(n(3, 4), n(7, 10), 6), "index": randint(6, (n(5, 9),))}


def steps(n: Choice) -> Inputs:
    return {"x": randn(n(4, 9), n(2, 3), 6)}


NETWORKS = [
    Network("loops", lambda: torch.jit.script(Search()), steps, (13, 17), ()),
    Network("branches", lambda: Composed(branches, step=nn.Linear(6, 6)), steps, ()),
    Network("indexing", lambda: Composed(indexing), indexed, (16,)),
    Network("arithmetic", lambda: Composed(arithmetic), indexed, (13, 18)),
]
