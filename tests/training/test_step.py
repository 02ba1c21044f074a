from dataclasses import replace

import numpy as np
import pytest
import torch

from benchmarks.training import plan_for, training_parts
from crrn_cli.data.dataset import Dataset
from crrn_cli.model.network import Network
from crrn_cli.model.winograd import TILES, Conv2d, best_tile, winograd
from crrn_cli.training.batches import assemble
from crrn_cli.training.loss import Loss, class_weights, log_prior
from crrn_cli.training.optimiser import Optimiser, orthogonalise, rate_factor
from crrn_cli.training.plan import PAPER_SCHEDULE, LossConfig, OptimiserConfig
from crrn_cli.utils.devices import lay_out

LOSS = LossConfig(class_balance=0.5, area_balance=0, largest_weight=10, dice=1, soft_targets=0.7, features=2)


@pytest.mark.parametrize("tile", TILES)
@pytest.mark.parametrize("shape", [(2, 64, 16, 16), (9, 80, 7, 10), (1, 3, 1, 2)])
def test_winograd_gives_a_convolutions_outputs_and_gradients(shape, tile):
    torch.manual_seed(0)
    x, weight = torch.randn(shape, requires_grad=True), torch.randn(72, shape[1], 3, 3, requires_grad=True)
    fast, plain = winograd(x, weight, tile), torch.nn.functional.conv2d(x, weight, padding=1)
    direction = torch.randn_like(plain)
    results = [(out, *torch.autograd.grad(out, [x, weight], direction)) for out in (fast, plain)]
    for ours, theirs in zip(*results, strict=True):
        assert (ours - theirs).norm() < 1e-4 * theirs.norm()


def test_winograd_serves_only_the_training_of_wide_layers():
    layer, x = Conv2d(64, 64, 3), torch.randn(16, 64, 20, 20)
    assert torch.equal(layer(x), winograd(x, layer.weight, 5))
    assert torch.equal(layer.eval()(x), torch.nn.functional.conv2d(x, layer.weight, padding=1))
    assert best_tile((8, 16, 64, 64), 16) is None


def test_orthogonalising_through_the_gram_matrix_changes_nothing():
    torch.manual_seed(0)
    wide = torch.randn(2, 32, 32) @ (torch.randn(2, 32, 288) / torch.arange(1, 33)[:, None] ** 2)
    torch.testing.assert_close(orthogonalise(wide), orthogonalise(wide.double()).float(), atol=1e-3, rtol=0)


def test_an_all_void_batch_has_a_finite_loss():
    logits = torch.randn(2, 3, 4, 4, requires_grad=True)
    loss = Loss(np.ones(3), LOSS)(logits, torch.full((2, 32, 32), 255, dtype=torch.uint8))
    loss.backward()
    assert loss == 0
    assert not logits.grad.any()


def test_at_full_size_the_loss_is_weighted_cross_entropy():
    logits, labels = (
        torch.randn(2, 3, 8, 8),
        torch.tensor([0, 1, 2, 255], dtype=torch.uint8)[torch.randint(4, (2, 8, 8))],
    )
    expected = torch.nn.functional.cross_entropy(logits, labels.long(), torch.tensor([1.0, 2, 3]), ignore_index=255)
    torch.testing.assert_close(Loss(np.array([1, 2, 3]), replace(LOSS, dice=0))(logits, labels), expected)


@pytest.mark.parametrize("is_taught", [False, True])
def test_a_small_region_weighs_more_than_a_large_one_of_its_class(is_taught):
    labels = torch.zeros(2, 8, 8, dtype=torch.uint8)
    labels[0, :1], labels[1, :4] = 1, 1
    soft_targets = torch.stack([labels == 0, labels == 1], 1).float() if is_taught else None
    config, logits = replace(LOSS, area_balance=1, dice=0, soft_targets=1), torch.zeros(2, 2, 8, 8, requires_grad=True)
    Loss(np.ones(2), config)(logits, labels, soft_targets).backward()
    assert logits.grad[0, 1, 0, 0] / logits.grad[1, 1, 0, 0] == pytest.approx(4, rel=0.02)


def test_a_class_without_pixels_is_never_boosted():
    pixels = np.array([900, 100, 0])
    weights = class_weights(pixels, LOSS)
    assert weights[1] / weights[0] == pytest.approx(3)
    assert log_prior(pixels, weights) == pytest.approx([np.log(0.75), np.log(0.25), 0], abs=1e-3)


@pytest.mark.parametrize("shape", [(2, 16, 64), (2, 64, 16)])
def test_muon_evens_out_singular_values(shape):
    values = torch.linalg.svdvals(orthogonalise(torch.randn(shape) * torch.linspace(0.2, 3, shape[2])))
    assert 0.6 < values.min() <= values.max() < 1.3


def test_the_papers_schedule():
    assert [rate_factor(PAPER_SCHEDULE, 0, epoch) for epoch in (0, 29.9, 30, 31.5)] == pytest.approx(
        [1, 1, 0.95, 0.95**2]
    )


def test_the_dice_term_is_one_minus_the_mean_over_the_classes_present():
    probabilities = torch.tensor([[0.7, 0.2, 0.1], [0.4, 0.5, 0.1], [0.1, 0.8, 0.1], [0.3, 0.3, 0.4]])
    logits, labels = probabilities.log().T.reshape(1, 3, 2, 2), torch.tensor([[[0, 0], [1, 255]]], dtype=torch.uint8)
    with_dice, without = (Loss(np.ones(3), replace(LOSS, dice=dice))(logits, labels) for dice in (1, 0))
    scores = [2 * 1.1 / (2 + 1.2 + 1), 2 * 0.8 / (1 + 1.5 + 1)]  # shared / (labelled + predicted + smoothing)
    assert float(with_dice - without) == pytest.approx(1 - np.mean(scores), abs=1e-6)


def test_a_muon_step_follows_the_gradients_polar_factor_at_its_groups_rate():
    torch.manual_seed(0)
    gradient = torch.randn(8, 6, 3, 3)
    weights = {name: torch.nn.Parameter(torch.ones_like(gradient)) for name in ("old.weight", "new.weight")}
    rates = {"copied": 0.01, "fresh": 0.1}
    optimiser = Optimiser(
        weights | {"bias": torch.nn.Parameter(torch.ones(1))},
        OptimiserConfig("muon", rates, ("old.weight",), 0.3, 0.9, 0.5, 0),
        bfloat16=False,
    )
    for weight in weights.values():
        weight.grad = gradient.clone()
    optimiser.step()
    left, _, right = torch.linalg.svd(gradient.flatten(1), full_matrices=False)
    for weight, rate in zip(weights.values(), rates.values(), strict=True):
        update = (1 - 0.5 * rate - weight.detach().flatten(1)) / rate
        stretch = left.T @ update @ right.T
        torch.testing.assert_close(stretch, stretch.diag().diag(), atol=1e-3, rtol=0)
        assert 0.65 < stretch.diag().min() <= stretch.diag().max() < 1.2


@pytest.mark.parametrize(("kind", "is_contiguous"), [("mps", True), ("cpu", False)])
def test_on_mps_batch_norm_gets_the_contiguous_layout(kind, is_contiguous):
    network, seen = lay_out(torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.BatchNorm2d(4)), kind), []
    network[1].register_forward_hook(lambda _, inputs, __: seen.extend(inputs))
    network(torch.rand(2, 8, 8, 3).permute(0, 3, 1, 2))
    assert seen[0].is_contiguous() == is_contiguous


def parts_on(device, dataset):
    torch.manual_seed(0)
    plan = plan_for(dataset, torch.device("cpu"), batch_size=8, float32=True)
    return training_parts(Network(plan.network, 3, (2, 3)), dataset, device, plan)


def test_the_batch_network_and_loss_never_read_a_value_back_from_the_device(dataset, monkeypatch):
    """The meta device has no values, so any such read fails on it."""
    monkeypatch.setattr("benchmarks.training.Optimiser", lambda *_: None)  # it has no kernels for that device
    sampler, step = parts_on(device := torch.device("meta"), Dataset(dataset))
    tensors, crops = sampler.draw(0, 1)
    batch = assemble(tensors, {name: values.to(device) for name, values in crops.items()})
    step.loss(step.student(batch.pixels, None)[0], batch.labels).backward()
    assert all(parameter.grad is not None for parameter in step.student.parameters())


@pytest.mark.cuda
def test_a_graphed_step_matches_an_eager_one_without_waiting(dataset):
    losses = []
    for graphed in (False, True):
        sampler, step = parts_on(torch.device("cuda", 0), Dataset(dataset))
        step.graphed = graphed
        losses.append(torch.stack([step(*sampler.draw(n, 0.5 if n < 6 else 1)) for n in range(12)]))
        torch.cuda.set_sync_debug_mode("error")
        step(*sampler.draw(12, 1))
        torch.cuda.set_sync_debug_mode("default")
    torch.testing.assert_close(*losses, atol=0.05, rtol=0.1)
