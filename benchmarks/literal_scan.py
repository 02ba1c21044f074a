"""The scan as the paper writes it, one block at a time: the reference for tests and for speed."""

import torch
from torch import Tensor
from torch.nn import functional

from crrn_cli.model.scan import Scan


def _normed(x: Tensor, norm: torch.nn.Module, units: slice) -> Tensor:
    """By the running statistics, as after training."""
    return (x - norm.running_mean[units]) / (norm.running_var[units] + norm.eps).sqrt()


def _residual(scan: Scan, d: int, context: Tensor) -> Tensor:
    """relu(ĥ + F(ĥ)) for one direction, from the weights alone."""
    if scan.config.residual == "none":
        return context
    if scan.config.residual == "mlp":
        change = (functional.layer_norm(context, context.shape[1:]) @ scan.F.inner[d]).relu() @ scan.F.outer[d]
        return (context + change).relu()
    first, first_norm, _, second, second_norm = scan.F.layers

    def conv_norm(x: Tensor, conv: torch.nn.Module, norm: torch.nn.Module) -> Tensor:
        one = slice(d, d + 1)
        x = functional.conv2d(x, conv.weight[one], padding=1)
        x = _normed(x, norm, one) if scan.config.batch_norm else functional.group_norm(x, 1)
        return x * norm.weight[one] + norm.bias[one]

    square = context.reshape(-1, 1, scan.F.side, scan.F.side)
    return (context + conv_norm(conv_norm(square, first, first_norm).relu(), second, second_norm).flatten(1)).relu()


def literal_scan(scan: Scan, x: Tensor) -> Tensor:
    rows, columns = x.shape[2:]
    blocks = x.flatten(2).unbind(2)
    sweeps = []
    for d, (down, right) in enumerate([(1, 1), (1, -1), (-1, -1), (-1, 1)][: scan.config.sweeps]):
        u, w, b = scan.U[d], scan.W[d], scan.b[d]
        contexts, states = {}, {}
        for i in range(rows)[::down]:
            for j in range(columns)[::right]:
                before = [(i - down, j), (i, j - right), (i - down, j - right)][
                    : 3 if scan.config.neighbours == 8 else 2
                ]
                known = [states[block] for block in before if block in states]
                own = blocks[i * columns + j] @ u
                passed = (sum(known) / (len(known) if scan.config.merge == "mean" else 1)) @ w if known else 0
                if scan.config.batch_norm:
                    units, step = (
                        slice(d * len(w), (d + 1) * len(w)),
                        range(rows)[::down][i] + range(columns)[::right][j],
                    )
                    own = _normed(own, scan.U_norm, units) * scan.U_norm.weight[units] + scan.U_norm.bias[units]
                    passed = scan.W_gain[d] * _normed(passed, scan.W_norms[step - 1], units) if known else 0
                contexts[i, j] = (own + passed + b).relu()
                states[i, j] = _residual(scan, d, contexts[i, j])
        outputs = states if scan.config.output == "state" else contexts
        sweeps.append(torch.stack([outputs[block] for block in sorted(outputs)], 2))
    return torch.cat(sweeps, 1).unflatten(2, (rows, columns))
