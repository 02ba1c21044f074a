"""Writing a prepared dataset, one image at a time."""

import hashlib
import json
import zlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import IO

import cv2
import h5py
import numpy as np

from crrn_cli.classes import ClassTable
from crrn_cli.data.dataset import FORMAT, VERSION
from crrn_cli.data.encoding import Encoding, MaskName
from crrn_cli.data.patches import PATCH, to_patches
from crrn_cli.images import PLAIN, Size, count_ids, resize_labels, resize_photo
from crrn_cli.rasters import Intensity
from crrn_cli.sizing import Sizing

PATCH_BYTES = PATCH * PATCH * 4
PATCH_CHUNK, LABEL_CHUNK = 64, 2**16


def photo_digest(values: np.ndarray) -> int:
    """The same for the same (H, W, bands), whatever the file's name or format. Grey bytes count as RGB."""
    values = values.repeat(3, 2) if values.shape[2] == 1 and values.dtype == np.uint8 else values
    digest = hashlib.sha256(repr(values.shape).encode())
    digest.update(np.ascontiguousarray(values, values.dtype.newbyteorder("<")).data)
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
    group: int | None = None  # by default the digest
    masks: Sequence[MaskName] = ()


@dataclass(frozen=True)
class Provenance:
    origin: str = ""
    is_benchmark: bool = False
    credit: str = ""
    has_given_splits: bool = False
    encoding: Encoding | None = None


UNKNOWN = Provenance()


@dataclass
class Packed:
    """An image ready to append. Packing is the slow part, and threads can do it side by side."""

    entry: Entry
    patches: np.ndarray
    label_chunks: list[bytes] = field(repr=False)


def pack(
    name: str, rgb: np.ndarray, labels: np.ndarray, classes: int, working_size: Size, digest: int | None = None
) -> Packed:
    digest = photo_digest(rgb) if digest is None else digest
    entry = Entry(name, digest, (rgb.shape[0], rgb.shape[1]), working_size, count_ids(labels)[:classes])
    image = cv2.cvtColor(resize_photo(rgb, working_size), cv2.COLOR_RGB2RGBA)
    image[..., 3] = resize_labels(labels, working_size)
    flat = labels.tobytes()
    # Compressed here because HDF5 would do it under its one lock.
    chunks = [
        zlib.compress(flat[at : at + LABEL_CHUNK].ljust(LABEL_CHUNK, b"\xff"), 1)
        for at in range(0, len(flat), LABEL_CHUNK)
    ]
    return Packed(entry, to_patches(image), chunks)


class DatasetWriter:
    def __init__(self, file: IO[bytes]) -> None:
        # Through a Python file, a full disk is an ordinary OSError.
        self._file = h5py.File(file, "w", rdcc_nbytes=0)
        patch = (PATCH, PATCH, 4)
        self._patches = self._file.create_dataset(
            "blocks", (0, *patch), np.uint8, maxshape=(None, *patch), chunks=(PATCH_CHUNK, *patch)
        )
        self._labels = self._file.create_dataset(
            "labels", (0,), np.uint8, maxshape=(None,), chunks=(LABEL_CHUNK,), compression="gzip"
        )
        self._content = hashlib.sha256()
        self._pending, self._patches_written, self._labels_written = bytearray(), 0, 0
        self.entries: list[Entry] = []

    def append(self, packed: Packed) -> None:
        # Whole chunks are handed over as bytes, which is several times faster than assigning slices.
        entry = packed.entry
        entry.first_block = self._patches_written + len(self._pending) // PATCH_BYTES
        self._pending += packed.patches.data.cast("B")
        self._flush(len(self._pending) // (PATCH_CHUNK * PATCH_BYTES))
        entry.first_label = self._labels_written
        self._labels_written += LABEL_CHUNK * len(packed.label_chunks)
        self._labels.id.set_extent((self._labels_written,))
        for index, chunk in enumerate(packed.label_chunks):
            self._labels.id.write_direct_chunk((entry.first_label + index * LABEL_CHUNK,), chunk)
            self._content.update(chunk)
        self.entries.append(entry)

    def _flush(self, chunks: int) -> None:
        size = PATCH_CHUNK * PATCH_BYTES
        self._patches.id.set_extent((self._patches_written + chunks * PATCH_CHUNK, PATCH, PATCH, 4))
        for _ in range(chunks):
            self._patches.id.write_direct_chunk(
                (self._patches_written, 0, 0, 0), self._pending[:size].ljust(size, b"\0")
            )
            self._patches_written += PATCH_CHUNK
            del self._pending[:size]

    def finish(
        self,
        name: str,
        classes: ClassTable,
        sizing: Sizing,
        intensity: Intensity = PLAIN,
        provenance: Provenance = UNKNOWN,
    ) -> None:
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
        groups = [entry.digest if entry.group is None else entry.group for entry in self.entries]
        self._file["images/group"] = np.array(groups, np.uint64)
        self._file["images/masks"] = text([json.dumps(masks) for masks in column("masks")])
        content = [classes.names, sizing, *map(column, ("digest", "split", "fold"))]
        # Data that needs neither keeps the digest that version 1 gave it, so its runs can go on.
        content += [groups] * (groups != column("digest")) + [intensity] * (intensity != PLAIN)
        self._content.update(ascii(content).encode())
        self._file.attrs.update(
            format=FORMAT, version=VERSION, name=text([name])[0], digest=self._content.hexdigest()[:16],
            size=sizing.size, sizing=sizing.mode, scale=sizing.scale, intensity=json.dumps(asdict(intensity)),
            origin=json.dumps(provenance.origin), benchmark=provenance.is_benchmark, credit=provenance.credit,
            given_splits=provenance.has_given_splits,
            encoding=json.dumps(provenance.encoding and asdict(provenance.encoding)),
        )  # fmt: skip

    def close(self) -> None:
        self._file.close()
