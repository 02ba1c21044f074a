"""What a run learns from: labelled images, unlabelled photos, cached features and a teacher."""

from contextlib import closing
from pathlib import Path

import numpy as np

from crrn_cli.classes import VOID
from crrn_cli.data.sample import Findings
from crrn_cli.data.store import Store
from crrn_cli.data.writer import Packed, StoreWriter, pack, photo_digest
from crrn_cli.errors import CrrnError
from crrn_cli.files import walk
from crrn_cli.images import is_image, read_photo, resize_photo
from crrn_cli.progress import Reporter
from crrn_cli.stamps import read_stamp
from crrn_cli.training.budget import Budget
from crrn_cli.training.caches import TEACHER_CELLS, Function, cache_layer
from crrn_cli.training.pool import Pool
from crrn_cli.training.ranks import Ranks
from crrn_cli.training.settings import Settings
from crrn_cli.training.start import State
from crrn_cli.training.teacher import Teacher

CACHING_SHARE = 0.6  # of the time left: more images would leave too little to learn from them


def _with_unlabelled(store: Store, folder: Path, file: Path, reporter: Reporter) -> Store:
    """A scratch store of the training images and the folder's photos, whose labels are all void."""
    known, classes = set(store.digests.tolist()), len(store.classes)

    def load(path: Path) -> Packed | None:
        rgb = read_photo(path)
        if (digest := photo_digest(rgb)) in known:  # held-out photos above all must not come back in
            return None
        size = store.sizing.working_size(rgb.shape[:2])
        packed = pack(path.name, resize_photo(rgb, size), np.full(size, VOID, np.uint8), classes, size)
        packed.entry.digest = digest
        return packed

    findings = Findings(reporter)
    photos = [path for path in walk(folder) if is_image(path) and not read_stamp(path)]
    if not photos:
        raise CrrnError(f"{folder}: no photos in this folder. Check --unlabelled.")
    with file.open("w+b") as handle, closing(StoreWriter(handle)) as writer:
        for _, packed in findings.survey("Reading unlabelled photos", load, photos):
            if packed:
                writer.append(packed)
        if findings.problems:
            raise CrrnError("\n".join(findings.problems))
        reporter.note(f"Using the {len(writer.entries):,} of {len(photos):,} unlabelled photos that the dataset lacks.")
        for index in store.indices("train"):
            image = store.working_image(index)
            packed = pack("", image[..., :3], np.ascontiguousarray(image[..., 3]), classes, image.shape[:2])
            packed.entry.digest = int(store.digests[index])
            writer.append(packed)
        writer.finish(store.name, store.classes, store.sizing)
    return Store(file)


def gather(
    settings: Settings,
    store: Store,
    state: State,
    ranks: Ranks,
    budget: Budget,
    scratch: Path,
    reporter: Reporter,
) -> Pool:
    if settings.unlabelled:
        store = _with_unlabelled(store, Path(settings.unlabelled), scratch / "photos.h5", reporter)
        state.trained_on = np.union1d(state.trained_on, store.digests)
    indices = store.indices("train")
    jobs: dict[str, tuple[str, Function, int]] = {}
    if settings.teacher and not settings.live_teacher:
        jobs["teacher"] = ("Asking the teacher", Teacher(settings.teacher, store.classes, ranks.device), TEACHER_CELLS)
    if state.network.backbone and not settings.finetune:
        jobs["features"] = ("Caching features", state.network.backbone, 1)
    layers = {}
    if jobs:
        indices = indices[np.argsort(store.digests[indices], kind="stable")]  # so any first part is a fair sample
    for name, (task, function, cells) in jobs.items():
        deadline = budget.deadline(CACHING_SHARE / len(jobs))
        layers[name], done = cache_layer(
            task, function, cells, store, indices, scratch / name, ranks.device, deadline, reporter
        )
        done = -int(ranks.largest(-done)[0])
        if done < len(indices):
            reporter.note(f"The time allows {done:,} of the {len(indices):,} images. Give more --time to use them all.")
        indices = indices[:done]
    return Pool(store, indices, ranks.device, layers)
