"""What a run learns from: labelled images, unlabelled photos, cached features and a teacher."""

from contextlib import closing
from pathlib import Path

import numpy as np

from crrn_cli.artifacts.stamps import read_stamp
from crrn_cli.classes import VOID
from crrn_cli.data.dataset import Dataset
from crrn_cli.data.findings import Findings
from crrn_cli.data.writer import DatasetWriter, Packed, pack, photo_digest
from crrn_cli.errors import CrrnError
from crrn_cli.images import is_image, read_photo, resize_photo
from crrn_cli.training.budget import Budget
from crrn_cli.training.caches import TEACHER_CELLS, Function, cache_layer
from crrn_cli.training.pool import Pool
from crrn_cli.training.ranks import Ranks
from crrn_cli.training.settings import Settings
from crrn_cli.training.start import State
from crrn_cli.training.teacher import Teacher
from crrn_cli.utils.files import walk
from crrn_cli.utils.progress import Reporter

CACHING_SHARE = 0.6  # of the time left: more images would leave too little to learn from them


def _with_unlabelled(dataset: Dataset, folder: Path, file: Path, reporter: Reporter) -> Dataset:
    """A scratch dataset of the training images and the folder's photos, whose labels are all void."""
    known, classes = set(dataset.digests.tolist()), len(dataset.classes)

    def load(path: Path) -> Packed | None:
        rgb = read_photo(path)
        if (digest := photo_digest(rgb)) in known:  # held-out photos above all must not come back in
            return None
        size = dataset.sizing.working_size(rgb.shape[:2])
        packed = pack(path.name, resize_photo(rgb, size), np.full(size, VOID, np.uint8), classes, size)
        packed.entry.digest = digest
        return packed

    findings = Findings(reporter)
    photos = [path for path in walk(folder) if is_image(path) and not read_stamp(path)]
    if not photos:
        raise CrrnError(f"{folder}: no photos in this folder. Check --unlabelled.")
    with file.open("w+b") as handle, closing(DatasetWriter(handle)) as writer:
        for _, packed in findings.survey("Reading unlabelled photos", load, photos):
            if packed:
                writer.append(packed)
        if findings.problems:
            raise CrrnError("\n".join(findings.problems))
        reporter.note(f"Using the {len(writer.entries):,} of {len(photos):,} unlabelled photos that the dataset lacks.")
        for index in dataset.indices("train"):
            image = dataset.working_image(index)
            packed = pack("", image[..., :3], np.ascontiguousarray(image[..., 3]), classes, image.shape[:2])
            packed.entry.digest = int(dataset.digests[index])
            writer.append(packed)
        writer.finish(dataset.name, dataset.classes, dataset.sizing)
    return Dataset(file)


def gather(
    settings: Settings,
    dataset: Dataset,
    state: State,
    ranks: Ranks,
    budget: Budget,
    scratch: Path,
    reporter: Reporter,
) -> Pool:
    if settings.unlabelled:
        dataset = _with_unlabelled(dataset, Path(settings.unlabelled), scratch / "photos.h5", reporter)
        state.trained_on = np.union1d(state.trained_on, dataset.digests)
    indices = dataset.indices("train")
    jobs: dict[str, tuple[str, Function, int]] = {}
    if settings.teacher and not settings.live_teacher:
        jobs["teacher"] = (
            "Asking the teacher",
            Teacher(settings.teacher, dataset.classes, ranks.device),
            TEACHER_CELLS,
        )
    if state.network.backbone and not settings.finetune:
        jobs["features"] = ("Caching features", state.network.backbone, 1)
    layers = {}
    if jobs:
        indices = indices[np.argsort(dataset.digests[indices], kind="stable")]  # so any first part is a fair sample
    for name, (task, function, cells) in jobs.items():
        deadline = budget.deadline(CACHING_SHARE / len(jobs))
        layers[name], done = cache_layer(
            task, function, cells, dataset, indices, scratch / name, ranks.device, deadline, reporter
        )
        done = -int(ranks.largest(-done)[0])
        if done < len(indices):
            reporter.note(f"The time allows {done:,} of the {len(indices):,} images. Give more --time to use them all.")
        indices = indices[:done]
    return Pool(dataset, indices, ranks.device, layers)
