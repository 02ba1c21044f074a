import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import crrn_cli
from crrn_cli import Labeler
from crrn_cli.artifacts.card import read_card
from crrn_cli.inference.edges import follow_edges
from crrn_cli.inference.upsample import upsample_argmax
from crrn_cli.outputs.measurements import count_objects
from tests.support import NAMES, PAINT, save, scene, write


def skyline(seed, size=(480, 640)):
    """Sky over a comb of towers, which are narrower than a cell of logits."""
    random = np.random.default_rng(seed)
    tops = (size[0] * (random.uniform(0.3, 0.7) + random.uniform(-0.04, 0.04, size[1] // 16))).repeat(16)
    labels = (np.arange(size[0])[:, None] > tops).astype(np.uint8)
    return (PAINT[labels] + random.normal(0, 5, (*size, 3))).clip(0, 255).astype(np.uint8), labels


def coarse_logits(labels, cells):
    return 6 * np.array(
        [cv2.resize(np.float32(labels == id_), cells, interpolation=cv2.INTER_AREA) for id_ in range(3)]
    )


def test_borders_move_onto_the_photos_edges():
    rgb, labels = skyline(0)
    logits = coarse_logits(labels, (20, 15))
    assert (follow_edges(logits, rgb) != labels).sum() < (upsample_argmax(logits, labels.shape) != labels).sum() / 10


def test_without_an_edge_a_small_thing_stays_as_it_is():
    labels = np.zeros((480, 640), np.uint8)
    labels[200:260, 300:360] = 2
    logits, rgb = coarse_logits(labels, (20, 15)), np.random.default_rng(0).integers(100, 140, (480, 640, 3), np.uint8)
    guided, plain = follow_edges(logits, rgb) == 2, upsample_argmax(logits, labels.shape) == 2
    assert (guided & plain).sum() > 0.9 * (guided | plain).sum()


@given(st.tuples(st.integers(1, 12), st.integers(1, 12)), st.tuples(st.integers(1, 300), st.integers(1, 300)))
def test_any_shape_gets_a_whole_map_of_classes_that_win_somewhere(coarse, size):
    random = np.random.default_rng(0)
    logits = random.normal(size=(5, *coarse)).astype(np.float32)
    ids = follow_edges(logits, random.integers(0, 256, (*size, 4), np.uint8)[::-1, :, :3])
    assert (ids.shape, ids.dtype) == (size, np.uint8)
    assert np.isin(ids, logits.argmax(0)).all()


def test_specks_are_no_objects():
    ids = np.zeros((40, 40), np.uint8)
    ids[2:12, 2:12] = ids[20:30, 20:30] = ids[35, 35] = 1
    assert count_objects(ids, np.bincount(ids.ravel())) == [1, 3]
    assert count_objects(ids, np.bincount(ids.ravel()), speck=8) == [1, 2]


def trained_on(draw):
    for seed in range(12):
        for folder, values in zip(("images", "masks"), draw(seed), strict=True):
            save(f"in/{folder}/{seed}.png", values)
    write("in/classes.txt", "\n".join(NAMES[:2]))
    data = crrn_cli.prepare("in", size=(64, 64), test_share=0.25)
    return crrn_cli.train(data, steps=60, init="none", holdout=0.3, batch_size=8, device="cpu")


def test_a_model_follows_edges_where_validation_gains_in_label_and_eval_alike(crrn):
    run = trained_on(skyline)
    assert read_card(run / "model.safetensors").edges
    crrn("label", "in/images", "--out", "maps")
    guided = crrn("eval", "--json").json
    assert guided["miou"] == crrn("eval", run, "--masks", "maps", "--json").json["miou"]
    shutil.rmtree("in")
    plain = crrn("eval", "--json").json
    assert "photos are gone" in plain["warnings"][0]
    assert plain["miou"] < guided["miou"]


def test_a_model_leaves_edges_alone_where_the_labels_ignore_them():
    def smoothly_labelled(seed):
        rgb, labels = skyline(seed)
        return rgb, (labels.mean(1, keepdims=True) > 0.5).repeat(labels.shape[1], 1).astype(np.uint8)

    assert not read_card(trained_on(smoothly_labelled) / "model.safetensors").edges


@pytest.mark.parametrize(("size", "follows"), [((256, 256), False), ((240, 320), False), ((480, 640), True)])
def test_only_a_photo_that_is_larger_than_the_working_size_has_its_edges_followed(size, follows):
    labeler, rgb = Labeler("builtin"), scene(0, size)[0]
    labeler.card = replace(labeler.card, edges=True)
    assert (labeler.label(rgb) != upsample_argmax(labeler.logits(rgb), size)).any() == follows
