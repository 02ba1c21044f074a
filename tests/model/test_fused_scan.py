from dataclasses import replace

import pytest
import torch

from crrn_cli.inference.cuda_network import in_float16
from crrn_cli.model.config import Architecture
from crrn_cli.model.network import Network
from crrn_cli.model.scan import Scan

pytestmark = pytest.mark.cuda

CASES = [
    ((8, 8), {}),
    ((1, 5), {}),
    ((11, 15), {"hidden": 96}),
    ((40, 3), {"hidden": 128}),
    ((5, 1), {"hidden": 8, "sweeps": 1}),
    ((6, 4), {"neighbours": 4, "merge": "sum", "residual": "none"}),
]


@pytest.mark.parametrize(("grid", "changes"), CASES)
@torch.no_grad()
def test_it_gives_what_the_plain_scan_gives(grid, changes):
    from crrn_cli.model.fused_scan import FusedScan

    torch.manual_seed(0)
    scan, x = Scan(24, replace(Architecture(), **changes)), torch.randn(3, 24, *grid)
    scan.b.normal_(0, 0.3)
    scan.W.mul_(2)  # so that a wrong predecessor shows
    expected = scan(x, grid)
    fused = FusedScan(scan).cuda().half()(x.cuda().half(), grid)
    torch.testing.assert_close(fused.float().cpu(), expected, atol=0.01, rtol=0.01)


@pytest.mark.parametrize(("grid", "kind"), [((8, 8), "FusedScan"), ((65, 2), "AsTrained")])
def test_labeling_uses_it_where_it_fits(grid, kind):
    assert type(in_float16(Network(Architecture(), 3, grid).cuda()).scan).__name__ == kind
