from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from crrn_cli.data.dataset import Dataset
from crrn_cli.training.batches import Sampler, assemble
from crrn_cli.training.cache import PatchCache, open_layers, write_layers
from crrn_cli.training.plan import AUGMENTATION, NO_AUGMENTATION
from crrn_cli.utils.progress import SILENT
from tests.support import PAINT, mask_folder, prepared

CPU = torch.device("cpu")


def sampler_of(store, augmentation, device=CPU, layers=None, limit=None, batch=8, **ranks):
    cache = PatchCache(store, np.arange(len(store)), device, layers, limit)
    return Sampler(cache, store.sizing, augmentation, batch, seed=0, **ranks)


def test_an_epoch_shows_each_image_once_across_ranks(dataset):
    store = Dataset(dataset)
    samplers = [sampler_of(store, NO_AUGMENTATION, batch=4, rank=rank, processes=2) for rank in range(2)]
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
    mappers = {"soft_targets": (lambda pixels: torch.nn.functional.avg_pool2d(pixels, 8), 2)}
    write_layers(Path("cache"), mappers, store, np.arange(3), CPU, np.inf, SILENT)
    config = replace(AUGMENTATION, colour=0, cutmix=1, cutmix_epoch=4, turns=True, foreground=0.5)
    layers = open_layers(Path("cache"))[0]
    resident, streamed = (sampler_of(store, config, layers=layers, limit=limit) for limit in (None, 0))
    assert resident.cache.is_resident
    assert not streamed.cache.is_resident
    for step in range(4):
        batch = assemble(*resident.next(step, resolution - 0.5))
        torch.testing.assert_close(batch, assemble(*streamed.next(step, resolution - 0.5)))
        nearest = (batch.pixels[:, None] - torch.tensor(PAINT)[..., None, None]).abs().sum(2).argmin(1)
        assert (nearest == batch.labels)[batch.labels != 255].float().mean() > 0.99
        assert (torch.nn.functional.avg_pool2d(batch.pixels, 8) - batch.soft_targets).abs().mean() < 4


def test_turns_show_an_image_in_all_eight_ways():
    prepared(mask_folder("in", [0], size=(64, 64)))
    store = Dataset(Path("made.h5"))
    batch = assemble(*sampler_of(store, replace(NO_AUGMENTATION, flip=True, turns=True), batch=64).draw(0, 1))
    ways = {np.rot90(each, turns).tobytes() for each in (store.photo(0), store.photo(0)[::-1]) for turns in range(4)}
    assert {image.permute(1, 2, 0).byte().numpy().tobytes() for image in batch.pixels} == ways


def test_crops_are_placed_on_a_rare_class():
    speck = np.zeros((512, 512), np.uint8)
    speck[400:404, 100:104] = 1
    prepared(
        mask_folder("in", [0], lambda _: speck, ["background", "flaw"], (512, 512)), size=[64, 64], full_resolution=True
    )
    shares = []
    for foreground in (0, 0.5):
        sampler = sampler_of(Dataset(Path("made.h5")), replace(AUGMENTATION, foreground=foreground), batch=200)
        shares.append((assemble(*sampler.draw(0, 1)).labels == 1).any(2).any(1).float().mean())
    assert shares[0] < 0.05 < 0.4 < shares[1] < 0.6


def test_cutmix_fills_a_box_from_another_crop(dataset):
    plain, mixed = (
        assemble(
            *sampler_of(Dataset(dataset), replace(AUGMENTATION, colour=0, cutmix=share, cutmix_epoch=0)).draw(0, 1)
        ).pixels
        for share in (0, 1)
    )
    kept, taken = (mixed == plain).all(1), (mixed == plain.roll(1, 0)).all(1)
    assert (kept | taken).all()
    assert 0.2 < taken.float().mean() < 0.8
