"""The scan as one Triton kernel, for labeling on a GPU, where launching its small steps takes most of the time.

One program does one sweep of one image. It holds an anti-diagonal as a matrix with a row for each row of the grid.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor, nn
from torch.nn import functional

from crrn_cli.model.scan import Scan

FEWEST, MOST_ROWS, MOST_UNITS = 16, 64, 128  # what a product takes, and what fits in a program's memory


@triton.jit
def _sweep(  # type: ignore[no-untyped-def]
    values,
    W,
    inner,
    outer,
    rows,
    columns,
    HIDDEN: tl.constexpr,
    ROWS: tl.constexpr,
    UNITS: tl.constexpr,
    DIAGONAL: tl.constexpr,
    MEAN: tl.constexpr,
    RESIDUAL: tl.constexpr,
):
    """Turns `values`, (batch, rows, columns, sweeps, HIDDEN), from U x + b into ĥ."""
    image, sweep, sweeps = tl.program_id(0), tl.program_id(1), tl.num_programs(1)
    row, unit = tl.arange(0, ROWS)[:, None], tl.arange(0, UNITS)[None, :]
    dtype = values.dtype.element_ty
    weights = (sweep * HIDDEN + unit.T) * HIDDEN + unit
    is_weight = (unit.T < HIDDEN) & (unit < HIDDEN)
    one_row_down = (row == row.T + 1).to(dtype)
    h, above = tl.zeros((ROWS, UNITS), tl.float32), tl.zeros((ROWS, UNITS), tl.float32)
    for step in range(rows + columns - 1):
        column = step - row
        inside = (row < rows) & (column >= 0) & (column < columns) & (unit < HIDDEN)
        y = tl.where(sweep < 2, row, rows - 1 - row)  # as in the wavefront's MIRRORS
        x = tl.where((sweep == 0) | (sweep == 3), column, columns - 1 - column)
        places = values + (((image * rows + y) * columns + x) * sweeps + sweep) * HIDDEN + unit

        # A block's left neighbour is in its own row of the last state, and its diagonal one was above that.
        predecessors = h + above * DIAGONAL
        above = tl.dot(one_row_down, h.to(dtype))
        predecessors += above
        if MEAN:
            predecessors /= tl.where((row > 0) & (column > 0), 2.0 + DIAGONAL, 1.0)
        Wh = tl.dot(predecessors.to(dtype), tl.load(W + weights, is_weight, 0.0))
        h = tl.maximum(tl.load(places, inside, 0.0) + Wh, 0.0, tl.PropagateNan.ALL)
        tl.store(places, h.to(dtype), inside)

        if RESIDUAL:
            centred = tl.where(unit < HIDDEN, h - tl.sum(h, 1, keep_dims=True) / HIDDEN, 0.0)
            normed = centred * tl.rsqrt(tl.sum(centred * centred, 1, keep_dims=True) / HIDDEN + 1e-5)
            middle = tl.maximum(tl.dot(normed.to(dtype), tl.load(inner + weights, is_weight, 0.0)), 0.0)
            h = tl.maximum(h + tl.dot(middle.to(dtype), tl.load(outer + weights, is_weight, 0.0)), 0.0)
        h = tl.where(inside, h, 0.0)


class FusedScan(nn.Module):
    """Gives what the `Scan` gives, without gradients."""

    def __init__(self, scan: Scan) -> None:
        super().__init__()
        self.config, self.W, self.F = scan.config, scan.W, scan.F
        self.U = nn.Parameter(scan.U.detach().mT.flatten(0, 1))
        self.b = nn.Parameter(scan.b.detach().flatten())

    @staticmethod
    def fits(scan: Scan, grid: tuple[int, int]) -> bool:
        config = scan.config
        is_plain = config.residual != "conv" and config.output == "context" and not config.batch_norm
        return is_plain and config.recurrent and config.hidden <= MOST_UNITS and grid[0] <= MOST_ROWS

    def forward(self, x: Tensor, grid: tuple[int, int]) -> Tensor:
        config = self.config
        values = functional.linear(x.permute(0, 2, 3, 1).contiguous(), self.U, self.b)
        with torch.cuda.device_of(values):
            _sweep[len(values), config.sweeps](
                values,
                self.W,
                *((self.F.inner, self.F.outer) if self.F else (self.W, self.W)),
                *grid,
                HIDDEN=config.hidden,
                ROWS=max(FEWEST, triton.next_power_of_2(grid[0])),
                UNITS=max(FEWEST, triton.next_power_of_2(config.hidden)),
                DIAGONAL=int(config.neighbours == 8),
                MEAN=config.merge == "mean",
                RESIDUAL=self.F is not None,
                num_stages=1,
            )
        return values.permute(0, 3, 1, 2)
