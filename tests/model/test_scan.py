from dataclasses import replace

import pytest
import torch

from benchmarks.literal_scan import literal_scan
from crrn_cli.model.config import Architecture
from crrn_cli.model.scan import Scan

SMALL = Architecture(hidden=16)
CONFIGS = {
    "fast": SMALL,
    "paper": replace(SMALL, residual="conv", merge="sum"),
    "authors": replace(SMALL, residual="conv", merge="sum", batch_norm=True, output="state"),
    "dag-rnn": replace(SMALL, residual="none"),
    "one sweep": replace(SMALL, sweeps=1),
    "4 neighbours": replace(SMALL, neighbours=4),
}


@pytest.mark.parametrize("grid", [(4, 4), (2, 5), (5, 3), (1, 6), (1, 1)])
@pytest.mark.parametrize("config", CONFIGS)
def test_the_wavefront_equals_a_block_by_block_loop(config, grid):
    torch.manual_seed(0)
    scan = Scan(5, CONFIGS[config])
    x = torch.randn(3, 5, *grid, requires_grad=True)
    scan(x, grid)  # so that any batch statistics differ from their start
    fast, literal = scan.eval()(x, grid), literal_scan(scan, x)
    torch.testing.assert_close(fast, literal)
    direction = torch.randn_like(fast)
    gradients = [
        torch.autograd.grad(out, [x, *scan.parameters()], direction, materialize_grads=True) for out in (fast, literal)
    ]
    torch.testing.assert_close(*gradients, atol=2e-4, rtol=1e-3)


@pytest.mark.parametrize(
    ("direction", "rows", "columns"),
    [
        (0, slice(0, 3), slice(0, 4)),
        (1, slice(0, 3), slice(3, 6)),
        (2, slice(2, 5), slice(3, 6)),
        (3, slice(2, 5), slice(0, 4)),
    ],
)
def test_each_direction_sees_exactly_its_quadrant(direction, rows, columns):
    torch.manual_seed(0)
    x = torch.randn(4, 5, 5, 6, requires_grad=True)
    Scan(5, SMALL)(x, (5, 6))[:, 16 * direction : 16 * direction + 16, 2, 3].sum().backward()
    quadrant = torch.zeros(5, 6, dtype=torch.bool)
    quadrant[rows, columns] = True
    assert torch.equal(x.grad.abs().sum((0, 1)) > 0, quadrant)


def test_a_result_does_not_depend_on_its_batch():
    scan, x = Scan(5, CONFIGS["paper"]).train(), torch.randn(4, 5, 3, 3)
    torch.testing.assert_close(scan(x, (3, 3))[:1], scan(x[:1], (3, 3)))
