"""A language model's epoch in each library. Where the net samples its softmax, the peers do too."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import april_bp as ab
from april_bp.backends.tied import NEVER

BUNCH, GRAPH_STEPS = 256, 16
ADAMW = ab.AdamW(0.003, weight_decay=0.1)
Epoch = Callable[[bool], float]  # shuffles or not, and gives the mean loss


def _arrays(net: ab.MLP) -> list[np.ndarray]:
    """The table, W1, b1, W2, b2, and the words' bias."""
    return [array for pair in net.get_weights() for array in pair if array.size]


def _strata(net: ab.MLP) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Their first words, sizes and log sizes; empty for the whole softmax."""
    edges = np.array(net._topology.tied.strata, np.int32)
    return edges[:-1], np.diff(edges), np.log(np.diff(edges), dtype=np.float32)


def with_april_bp(net: ab.MLP, data: ab.Dataset, on_gpu: bool, threads: int | None) -> Epoch:
    backend = "cupy" if on_gpu else "native"
    trainer = ab.Trainer(net, ADAMW, bunch_size=BUNCH, backend=backend, threads=threads)
    return lambda shuffle: trainer.train_epoch(data, shuffle=shuffle)


def with_jax(net: ab.MLP, data: ab.Dataset, on_gpu: bool, threads: int | None) -> Epoch:
    import jax
    import jax.numpy as jnp

    from .with_jax import adamw

    starts, sizes, log_sizes = _strata(net)

    def summed_loss(parameters: Any, x: jax.Array, y: jax.Array, drawn: jax.Array) -> jax.Array:
        table, w1, b1, w2, b2, bias = parameters
        looked_up = table.at[x].get(mode="promise_in_bounds").reshape(len(x), -1)
        if len(starts):
            ids, is_target = jnp.r_[y, drawn], (drawn[:, None] == y).any(axis=1)
            y = (y[:, None] == y).argmax(axis=1)  # the first row with that target
            repeats = jnp.r_[y != jnp.arange(BUNCH), is_target]
            table = table.at[ids].get(mode="promise_in_bounds")
            bias = jnp.where(repeats, NEVER, bias[ids] + np.pad(log_sizes, (BUNCH, 0)))
        logits = (jax.nn.relu(looked_up @ w1 + b1) @ w2 + b2) @ table.T + bias
        own = jnp.where(y[:, None] == jnp.arange(len(bias)), logits, 0)  # faster than a gather
        return jax.nn.logsumexp(logits, axis=1).sum() - own.sum()

    @partial(jax.jit, donate_argnums=0)
    def scan(state: Any, x: jax.Array, y: jax.Array, order: jax.Array, drawn: jax.Array) -> Any:
        def step(state: Any, bunch: Any) -> Any:
            loss, gradients = jax.value_and_grad(summed_loss)(state[0], *bunch)
            rates = ADAMW.learning_rate, ADAMW.beta1, ADAMW.beta2, ADAMW.weight_decay
            return adamw(BUNCH, rates, state, gradients), loss

        rows = order.reshape(-1, BUNCH)
        return jax.lax.scan(step, state, (x[rows], y[rows], drawn), unroll=4 if on_gpu else 1)

    zeros = [[np.zeros_like(array) for array in _arrays(net)] for _ in range(2)]
    state = jax.device_put((_arrays(net), *zeros, np.float32(0)))
    x, y = (jax.device_put(array.astype(np.int32)) for array in (data.x, data.y))
    # Its shuffle and its draws are made once, and so cost it no time.
    random, rows = np.random.default_rng(0), np.arange(len(y), dtype=np.int32)
    orders = jax.device_put((rows, random.permutation(rows)))
    places = random.integers(sizes, size=(len(y) // BUNCH, len(starts)), dtype=np.int32)
    drawn = jax.device_put(starts + places)

    def epoch(shuffle: bool) -> float:
        nonlocal state
        state, losses = scan(state, x, y, orders[shuffle], drawn)
        return float(np.asarray(losses).sum()) / len(y)

    return epoch


def with_torch(net: ab.MLP, data: ab.Dataset, on_gpu: bool, threads: int | None) -> Epoch:
    import torch
    from torch.nn import functional

    torch.set_num_threads(threads or torch.get_num_threads())
    device = "cuda" if on_gpu else "cpu"
    x, y = (torch.tensor(array.astype(np.int64), device=device) for array in (data.x, data.y))
    firsts = [torch.tensor(array, device=device) for array in _arrays(net)]
    table, w1, b1, w2, b2, bias = parameters = [each.clone().requires_grad_() for each in firsts]
    groups = [{"params": [table, w1, w2]}, {"params": [b1, b2, bias], "weight_decay": 0}]
    optimizer = torch.optim.AdamW(
        groups, ADAMW.learning_rate, weight_decay=ADAMW.weight_decay, fused=True, capturable=on_gpu
    )
    total = torch.zeros((), device=device)
    window = torch.zeros((GRAPH_STEPS, BUNCH), dtype=torch.int64, device=device)

    starts, sizes, log_sizes = (torch.tensor(each, device=device) for each in _strata(net))
    log_sizes, places = functional.pad(log_sizes, (BUNCH, 0)), torch.arange(BUNCH, device=device)

    def candidates(targets: torch.Tensor) -> tuple[torch.Tensor, ...]:
        drawn = starts + torch.randint(1 << 30, starts.shape, device=device) % sizes
        ids, labels = torch.cat([targets, drawn]), (targets[:, None] == targets).byte().argmax(1)
        repeats = torch.cat([labels != places, (drawn[:, None] == targets).any(1)])
        biases = torch.where(repeats, NEVER, bias.index_select(0, ids) + log_sizes)
        return table.index_select(0, ids), biases, labels

    def take_steps() -> None:
        for rows in window:
            optimizer.zero_grad(set_to_none=True)
            looked_up = functional.embedding(x.index_select(0, rows), table).flatten(1)
            h = torch.addmm(b2, torch.addmm(b1, looked_up, w1).relu_(), w2)
            targets = y.index_select(0, rows)
            *words, labels = candidates(targets) if len(starts) else (table, bias, targets)
            loss = functional.cross_entropy(functional.linear(h, *words), labels)
            loss.backward()
            optimizer.step()
            total.add_(loss.detach())

    if on_gpu:
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            take_steps()  # which makes the optimizer's state and cuBLAS's workspace
        torch.cuda.synchronize()
        with torch.cuda.graph(graph, stream=stream):
            take_steps()
        for parameter, first in zip(parameters, firsts, strict=True):
            parameter.detach().copy_(first)
            for state in optimizer.state[parameter].values():
                state.zero_()

    def epoch(shuffle: bool) -> float:
        total.zero_()
        order = (torch.randperm if shuffle else torch.arange)(len(y), device=device)
        for rows in order.view(-1, GRAPH_STEPS, BUNCH):
            window.copy_(rows)
            # Naming take_steps here also keeps alive the tensors that the graph reads.
            (graph.replay if on_gpu else take_steps)()
        return total.item() * BUNCH / len(y)

    return epoch


LIBRARIES = {"april_bp": with_april_bp, "JAX": with_jax, "PyTorch": with_torch}
