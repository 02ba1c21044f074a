from pathlib import Path

import numpy as np
import pytest
import torch

from crrn_cli.data.dataset import Dataset
from crrn_cli.model.config import PRESETS
from crrn_cli.model.network import Network
from crrn_cli.training.augment import NO_AUGMENTATION, Augmentation, Sampler, assemble
from crrn_cli.training.caches import cache_layer
from crrn_cli.training.loss import Loss, class_weights, log_prior
from crrn_cli.training.muon import orthogonalise
from crrn_cli.training.optimiser import Optimiser, rate_factor
from crrn_cli.training.pool import Pool
from crrn_cli.training.step import GraphedStep, Step
from crrn_cli.utils.progress import SILENT
from tests.support import PAINT, mask_folder, prepared

CPU = torch.device("cpu")


def sampler_of(store, augmentation, device=CPU, layers=None, limit=None, batch=8, **ranks):
    pool = Pool(store, np.arange(len(store)), device, layers, limit)
    return Sampler(pool, store.sizing, augmentation, batch, seed=0, **ranks)


def test_an_epoch_shows_each_image_once_across_ranks(dataset):
    store = Dataset(dataset)
    samplers = [sampler_of(store, NO_AUGMENTATION, batch=4, rank=rank, ranks=2) for rank in range(2)]
    shown = torch.cat([assemble(*sampler.draw(step, 1)).pixels for step in range(3) for sampler in samplers])
    assert sorted(image.permute(1, 2, 0).byte().numpy().tobytes() for image in shown) == sorted(
        store.photo(i).tobytes() for i in range(24)
    )


@pytest.mark.parametrize("resolution", [0.5, 1])
@pytest.mark.parametrize("full_resolution", [False, True])
def test_labels_and_cached_layers_stay_on_their_pixels_and_streaming_changes_nothing(resolution, full_resolution):
    mask_folder("in", range(2), size=(160, 1024))
    prepared(mask_folder("in", [2], size=(256, 128)), size=[128, 128], full_resolution=full_resolution)
    store = Dataset(Path("made.h5"))
    layer, _ = cache_layer(
        "",
        lambda pixels: torch.nn.functional.avg_pool2d(pixels, 8),
        2,
        store,
        np.arange(3),
        Path("cache"),
        CPU,
        np.inf,
        SILENT,
    )
    settings = Augmentation(colour=0, mixing=1, mixing_from=4)
    resident, streamed = (sampler_of(store, settings, layers={"teacher": layer}, limit=limit) for limit in (None, 0))
    assert resident.pool.is_resident
    assert not streamed.pool.is_resident
    for step in range(4):
        batch = assemble(*resident.next(step, resolution - 0.5))
        torch.testing.assert_close(batch, assemble(*streamed.next(step, resolution - 0.5)))
        nearest = (batch.pixels[:, None] - torch.tensor(PAINT)[..., None, None]).abs().sum(2).argmin(1)
        assert (nearest == batch.labels)[batch.labels != 255].float().mean() > 0.99
        assert (torch.nn.functional.avg_pool2d(batch.pixels, 8) - batch.teacher).abs().mean() < 4


def test_mixing_fills_a_box_from_another_crop(dataset):
    plain, mixed = (
        assemble(*sampler_of(Dataset(dataset), Augmentation(colour=0, mixing=share, mixing_from=0)).draw(0, 1)).pixels
        for share in (0, 1)
    )
    kept, taken = (mixed == plain).all(1), (mixed == plain.roll(1, 0)).all(1)
    assert (kept | taken).all()
    assert 0.2 < taken.float().mean() < 0.8


def test_an_all_void_batch_has_a_finite_loss():
    logits = torch.randn(2, 3, 4, 4, requires_grad=True)
    loss = Loss(np.ones(3))(logits, torch.full((2, 32, 32), 255, dtype=torch.uint8))
    loss.backward()
    assert loss == 0
    assert not logits.grad.any()


def test_at_full_size_the_loss_is_weighted_cross_entropy():
    logits, labels = (
        torch.randn(2, 3, 8, 8),
        torch.tensor([0, 1, 2, 255], dtype=torch.uint8)[torch.randint(4, (2, 8, 8))],
    )
    expected = torch.nn.functional.cross_entropy(logits, labels.long(), torch.tensor([1.0, 2, 3]), ignore_index=255)
    torch.testing.assert_close(Loss(np.array([1, 2, 3]))(logits, labels), expected)


def test_a_class_without_pixels_is_never_boosted():
    pixels = np.array([900, 100, 0])
    weights = class_weights(pixels, 0.5)
    assert weights[1] / weights[0] == pytest.approx(3)
    assert log_prior(pixels, weights) == pytest.approx([np.log(0.75), np.log(0.25), 0], abs=1e-3)


@pytest.mark.parametrize("shape", [(2, 16, 64), (2, 64, 16)])
def test_muon_evens_out_singular_values(shape):
    values = torch.linalg.svdvals(orthogonalise(torch.randn(shape) * torch.linspace(0.2, 3, shape[2])))
    assert 0.6 < values.min() <= values.max() < 1.3


def test_the_papers_schedule():
    assert [rate_factor("sgd", 0, epoch) for epoch in (0, 29.9, 30, 31.5)] == pytest.approx([1, 1, 0.95, 0.95**2])


def step_on(device, kind):
    torch.manual_seed(0)
    network = Network(PRESETS["fast"], 3, (2, 3)).to(device, memory_format=torch.channels_last)
    return kind(network, Loss(np.ones(3), 1), Optimiser(network, "muon"), device, False)


def test_the_batch_network_and_loss_never_read_a_value_back_from_the_device(dataset):
    """The meta device has no values, so any such read fails on it."""
    device = torch.device("meta")
    network = Network(PRESETS["fast"], 3, (2, 3)).to(device)
    tensors, draw = sampler_of(Dataset(dataset), Augmentation(), device).draw(0, 1)
    batch = assemble(tensors, {name: values.to(device) for name, values in draw.items()})
    Loss(np.ones(3), 1).to(device)(network(batch.pixels), batch.labels).backward()
    assert all(parameter.grad is not None for parameter in network.parameters())


@pytest.mark.cuda
def test_a_graphed_step_matches_an_eager_one_without_waiting(dataset):
    device = torch.device("cuda", 0)
    sampler = sampler_of(Dataset(dataset), Augmentation(), device)
    losses = []
    for kind in (Step, GraphedStep):
        step = step_on(device, kind)
        losses.append(torch.stack([step(*sampler.draw(n, 0.5 if n < 6 else 1)) for n in range(12)]))
        torch.cuda.set_sync_debug_mode("error")
        step(*sampler.draw(12, 1))
        torch.cuda.set_sync_debug_mode("default")
    torch.testing.assert_close(*losses, atol=0.05, rtol=0.1)
