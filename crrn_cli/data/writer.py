"""Writing a prepared dataset, one image at a time."""

import hashlib
import zlib
from dataclasses import dataclass, field
from typing import IO

import cv2
import h5py
import numpy as np

from crrn_cli.classes import ClassTable
from crrn_cli.data.dataset import FORMAT, VERSION
from crrn_cli.data.patches import PATCH, to_patches
from crrn_cli.images import Size, count_ids, resize_labels, resize_photo
from crrn_cli.sizing import Sizing

BLOCK_BYTES = PATCH * PATCH * 4
BLOCK_CHUNK, LABEL_CHUNK = 64, 2**16


def photo_digest(rgb: np.ndarray) -> int:
    """The same for the same pixels, whatever the file's name or format."""
    digest = hashlib.sha256(repr(rgb.shape).encode())
    digest.update(np.ascontiguousarray(rgb).data)
    return int.from_bytes(digest.digest()[:8])


@dataclass
class Entry:
    """One image's row in the dataset's tables."""

    name: str
    digest: int
    size: Size
    working_size: Size
    class_pixels: np.ndarray
    split: str = "train"
    fold: int = 0
    first_block: int = 0
    first_label: int = 0


@dataclass
class Packed:
    """An image ready to append. Packing is the slow part, and threads can do it side by side."""

    entry: Entry
    blocks: np.ndarray
    label_chunks: list[bytes] = field(repr=False)


def pack(name: str, rgb: np.ndarray, labels: np.ndarray, classes: int, working_size: Size) -> Packed:
    entry = Entry(name, photo_digest(rgb), (rgb.shape[0], rgb.shape[1]), working_size, count_ids(labels)[:classes])
    image = cv2.cvtColor(resize_photo(rgb, working_size), cv2.COLOR_RGB2RGBA)
    image[..., 3] = resize_labels(labels, working_size)
    blocks = to_patches(image)
    flat = labels.tobytes()
    # Compressed here because HDF5 would do it under its one lock.
    chunks = [
        zlib.compress(flat[at : at + LABEL_CHUNK].ljust(LABEL_CHUNK, b"\xff"), 1)
        for at in range(0, len(flat), LABEL_CHUNK)
    ]
    return Packed(entry, blocks, chunks)


class DatasetWriter:
    def __init__(self, file: IO[bytes]) -> None:
        # Through a Python file, a full disk is an ordinary OSError.
        self._file = h5py.File(file, "w", rdcc_nbytes=0)
        block = (PATCH, PATCH, 4)
        self._blocks = self._file.create_dataset(
            "blocks", (0, *block), np.uint8, maxshape=(None, *block), chunks=(BLOCK_CHUNK, *block)
        )
        self._labels = self._file.create_dataset(
            "labels", (0,), np.uint8, maxshape=(None,), chunks=(LABEL_CHUNK,), compression="gzip"
        )
        self._content = hashlib.sha256()
        self._pending, self._blocks_written, self._labels_written = bytearray(), 0, 0
        self.entries: list[Entry] = []

    def append(self, packed: Packed) -> None:
        # Whole chunks are handed over as bytes, which is several times faster than assigning slices.
        entry = packed.entry
        entry.first_block = self._blocks_written + len(self._pending) // BLOCK_BYTES
        self._pending += packed.blocks.data.cast("B")
        self._flush(len(self._pending) // (BLOCK_CHUNK * BLOCK_BYTES))
        entry.first_label = self._labels_written
        self._labels_written += LABEL_CHUNK * len(packed.label_chunks)
        self._labels.id.set_extent((self._labels_written,))
        for index, chunk in enumerate(packed.label_chunks):
            self._labels.id.write_direct_chunk((entry.first_label + index * LABEL_CHUNK,), chunk)
            self._content.update(chunk)
        self.entries.append(entry)

    def _flush(self, chunks: int) -> None:
        size = BLOCK_CHUNK * BLOCK_BYTES
        self._blocks.id.set_extent((self._blocks_written + chunks * BLOCK_CHUNK, PATCH, PATCH, 4))
        for _ in range(chunks):
            self._blocks.id.write_direct_chunk((self._blocks_written, 0, 0, 0), self._pending[:size].ljust(size, b"\0"))
            self._blocks_written += BLOCK_CHUNK
            del self._pending[:size]

    def finish(self, name: str, classes: ClassTable, sizing: Sizing, benchmark: bool = False, credit: str = "") -> None:
        def text(values: list[str]) -> np.ndarray:
            return np.array([v.encode(errors="replace").replace(b"\0", b"") for v in values], h5py.string_dtype())

        def column(key: str) -> list:
            return [getattr(entry, key) for entry in self.entries]

        self._flush(1 if self._pending else 0)
        self._file["classes/names"] = text(list(classes.names))
        self._file["classes/colours"] = np.array(classes.colours, np.uint8)
        self._file["images/digest"] = np.array(column("digest"), np.uint64)
        for key in ("name", "split"):
            self._file[f"images/{key}"] = text(column(key))
        for key in ("fold", "size", "working_size", "first_block", "first_label", "class_pixels"):
            self._file[f"images/{key}"] = np.array(column(key), np.int64)
        self._content.update(ascii([classes.names, sizing, *map(column, ("digest", "split", "fold"))]).encode())
        self._file.attrs.update(
            format=FORMAT, version=VERSION, name=text([name])[0], digest=self._content.hexdigest()[:16],
            benchmark=benchmark, credit=credit, size=sizing.size, sizing=sizing.mode, scale=sizing.scale,
        )  # fmt: skip

    def close(self) -> None:
        self._file.close()
