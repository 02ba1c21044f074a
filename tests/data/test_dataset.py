import shutil
from contextlib import closing
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from crrn_cli import CrrnError
from crrn_cli.classes import ClassTable
from crrn_cli.data.dataset import Dataset
from crrn_cli.data.patches import from_patches, to_patches
from crrn_cli.data.writer import DatasetWriter, pack
from crrn_cli.images import resize_photo
from crrn_cli.sizing import Sizing
from crrn_cli.utils.parallel import thread_map
from tests.support import mask_folder, prepared, scene, write

SIZES = st.tuples(st.integers(1, 300), st.integers(1, 300))


@given(st.integers(1, 5), st.integers(1, 5), st.sampled_from([1, 2, 16]))
def test_blocks_are_the_squares_in_reading_order(rows, columns, side):
    image = np.arange(rows * side * columns * side * 2).reshape(rows * side, columns * side, 2)
    blocks = to_patches(image, side)
    assert (blocks[columns - 1] == image[:side, -side:]).all()
    assert (from_patches(blocks, columns) == image).all()


@given(st.lists(SIZES, min_size=1, max_size=3), st.sampled_from(["area", "tiles"]))
def test_what_is_stored_comes_back(sizes, mode):
    sizing, random = Sizing(64, 64, mode), np.random.default_rng(0)
    images = [
        (random.integers(0, 256, (*size, 3), np.uint8), random.choice(np.uint8([0, 1, 255]), size)) for size in sizes
    ]
    with open("a.h5", "w+b") as file, closing(DatasetWriter(file)) as writer:
        for rgb, labels in images:
            writer.append(pack("é", rgb, labels, 2, sizing.working_size(labels.shape)))
        writer.finish("a", ClassTable.from_names(["a", "b"]), sizing)
    with closing(Dataset(Path("a.h5"))) as store:
        for index, (rgb, labels) in enumerate(images):
            assert (store.labels(index) == labels).all()
            assert (store.photo(index) == resize_photo(rgb, sizing.working_size(labels.shape))).all()
            assert store.class_pixels[index].tolist() == [(labels == 0).sum(), (labels == 1).sum()]


def test_threads_share_one_handle(dataset):
    store = Dataset(dataset)
    expected = [scene(int(Path(name).stem))[1] for name in store.names]
    assert np.array_equal(list(thread_map(store.labels, range(24), 4)), expected)


def external_storage(file):
    file.create_dataset("labels", (10**6,), np.uint8, external=[("secret", 0, 10**6)])


def virtual(file):
    layout = h5py.VirtualLayout((4,), np.uint8)
    layout[:] = h5py.VirtualSource("other.h5", "labels", (4,))
    file.create_virtual_dataset("labels", layout)


@pytest.mark.parametrize(
    "link",
    [lambda file: file.__setitem__("labels", h5py.ExternalLink("other.h5", "labels")), external_storage, virtual],
)
def test_links_to_other_files_are_refused(dataset, link):
    shutil.copy(dataset, "other.h5")
    with h5py.File(shutil.copy(dataset, "a.h5"), "r+") as file:
        del file["labels"]
        link(file)
    with pytest.raises(CrrnError, match="is a link"):
        Dataset(Path("a.h5"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda file: file.attrs.modify("version", 3), "newer crrn"),
        (lambda file: file["blocks"].resize(10**12, 0), "do not agree"),
        (lambda file: file["images/size"].write_direct(np.full((24, 2), 10**7)), "do not agree"),
    ],
)
def test_a_strange_store_is_refused(dataset, change, message):
    with h5py.File(shutil.copy(dataset, "a.h5"), "r+") as file:
        change(file)
    with pytest.raises(CrrnError, match=message):
        Dataset(Path("a.h5"))


def test_a_cut_store_is_named(dataset):
    with pytest.raises(CrrnError, match=r"cut\.h5"):
        Dataset(write("cut.h5", dataset.read_bytes()[:50_000]))


def test_another_file_is_never_replaced():
    write("made.h5", "mine")
    with pytest.raises(CrrnError, match="left as it is"):
        prepared(mask_folder("in"))
    assert Path("made.h5").read_text() == "mine"
