"""Many inputs to their files. Each thread decodes, predicts and encodes, so the three overlap."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from crrn_cli.classes import VOID, ClassTable, name_key
from crrn_cli.data.findings import examples
from crrn_cli.data.mask_files import read_mask
from crrn_cli.drawing import class_shares, draw_overlay
from crrn_cli.errors import CrrnError, WriteError
from crrn_cli.images import count_ids, cutout, encode_cutout, encode_jpeg, encode_png
from crrn_cli.inference.labeler import Labeler, confidence, without_missing
from crrn_cli.inference.uncertainty import Uncertainty
from crrn_cli.outputs.inputs import POLYGONS, Input, is_video
from crrn_cli.outputs.jobs import EXTRACTS, Job, Planner
from crrn_cli.outputs.measurements import Measurements, PixelArea, count_objects, read_pixel_area
from crrn_cli.utils.files import file_lock, remove_abandoned
from crrn_cli.utils.parallel import CORES, thread_map
from crrn_cli.utils.progress import SILENT, Reporter

LONGEST_JPEG_SIDE = 65_500
LARGE = 2_000_000  # pixels, from which a second thread for the map pays
PROCESSES = min(CORES, 16)
MANY_PHOTOS, FEWEST_PROCESSES = 1000, 6  # from which processes beat threads, with their start counted
LARGE_FILE = 10_000_000  # bytes: that many processes with such images would take too much memory


@dataclass(frozen=True)
class Request:
    kinds: Sequence[str]  # of files
    skip_done: bool = False
    measures: bool = False  # uncertainty, objects and areas
    pixel_area: PixelArea | None = None  # in place of the files' own


@dataclass(frozen=True)
class Result:
    job: Job
    measurements: Measurements | None = None  # of a photo
    frames: int | None = None  # of a video
    error: CrrnError | None = None
    was_skipped: bool = False


def extract_kinds(wanted: Sequence[str], classes: ClassTable) -> list[str]:
    """The kinds of file for --extract."""
    known = {name_key(name): name for name in classes.names}
    if unknown := [name for name in wanted if name_key(name) not in known]:
        raise CrrnError(f"--extract {unknown[0]}: the model's classes are {examples(classes.names, 60)}.")
    names = dict.fromkeys(name if name in classes.names else known[name_key(name)] for name in wanted)
    return [f"{kind}:{name}" for name in names for kind in EXTRACTS]


def _measure(
    labeler: Labeler, job: Job, ids: np.ndarray, pixels: np.ndarray, uncertainty: float | None, request: Request
) -> Measurements:
    if not request.measures:
        return Measurements(pixels)
    area = request.pixel_area or read_pixel_area(job.input, job.georeference)
    return Measurements(pixels, uncertainty, count_objects(ids, pixels, labeler.speck_pixels(ids.shape)), area)


def _write_extracts(job: Job, ids: np.ndarray, rgb: np.ndarray, classes: ClassTable) -> None:
    for name in (kind.partition(":")[2] for kind in job.targets if kind.startswith("binary:")):
        binary, place = (ids == classes.names.index(name)) * np.uint8(255), job.georeference
        job.write(f"binary:{name}", place.encode(binary) if place else encode_png(binary))
        job.write(f"cutout:{name}", place.encode(cutout(rgb, binary)) if place else encode_cutout(rgb, binary))


def label_photo(labeler: Labeler, job: Job, request: Request) -> Measurements:
    classes, place, uncertainty = labeler.card.classes, job.georeference, Uncertainty()
    rgb, missing = labeler.read(job.image)
    if "overlay" in job.targets and max(rgb.shape[:2]) > LONGEST_JPEG_SIDE:
        raise CrrnError(f"{job.input}: too long for a JPEG overlay. Pass --no-overlay.")
    readouts = [confidence] * ("confidence" in job.targets)
    ids, *others = labeler.maps(rgb, None, readouts, uncertainty.add if request.measures else None)
    doubt = uncertainty.value if request.measures else None
    ids = without_missing(without_missing(ids, missing), place.masked() if place and place.has_mask_band else None)
    if others:
        job.write("confidence", encode_png(others.pop()))
    if "polygons" in job.targets and not job.is_reviewed:
        from crrn_cli.outputs.labelme import labelme_document

        job.write("polygons", labelme_document(job, ids, rgb, classes, labeler.card.intensity))
    pixels = count_ids(ids)[: len(classes)]

    def write_mask() -> Measurements:
        content = place.encode(ids, classes.palette, VOID) if place else encode_png(ids, classes.palette)
        job.write("mask", content, doubt)
        return _measure(labeler, job, ids, pixels, doubt, request)

    with ThreadPoolExecutor(1) as beside:
        finish_mask = beside.submit(write_mask).result if ids.size > LARGE else write_mask
        _write_extracts(job, ids, rgb, classes)
        if "overlay" in job.targets:
            job.write("overlay", encode_jpeg(draw_overlay(rgb, ids, classes, class_shares(pixels))))
        return finish_mask()


def _run(labeler: Labeler, job: Job, request: Request, reporter: Reporter) -> Result:
    done = job.done if request.skip_done else None
    if is_video(job.input):
        from crrn_cli.outputs.video import count_frames, label_video

        frames = count_frames(job.targets["overlay"]) if done else label_video(labeler, job, reporter)
        return Result(job, frames=frames, was_skipped=bool(done))
    if not done or (request.measures and done.uncertainty is None):
        return Result(job, label_photo(labeler, job, request))
    ids = read_mask(job.targets["mask"]).values
    pixels = count_ids(ids)[: len(labeler.classes)]
    return Result(job, _measure(labeler, job, ids, pixels, done.uncertainty, request), was_skipped=True)


def _attempt(labeler: Labeler, job: Job, request: Request, reporter: Reporter = SILENT) -> Result:
    try:
        result = _run(labeler, job, request, reporter)
    except WriteError:
        raise  # every other file would fail too
    except CrrnError as error:
        return Result(job, error=error)
    for path in job.stale:
        path.unlink(missing_ok=True)
    return result


def _label_photos(
    labeler: Labeler, photos: list[Input], planner: Planner, request: Request, reporter: Reporter
) -> Iterator[Result]:
    attempt, jobs = partial(_attempt, request=request), planner.jobs(photos, labeler.card.intensity.files)
    sizes = (each.path.stat().st_size for each in photos if each.path.exists())
    if len(photos) < MANY_PHOTOS or PROCESSES < FEWEST_PROCESSES or max(sizes, default=0) > LARGE_FILE:
        yield from thread_map(partial(attempt, labeler), jobs, reporter=reporter)
        return
    from crrn_cli.inference.workers import in_processes

    with in_processes(attempt, labeler, PROCESSES) as remote:
        yield from thread_map(remote, jobs, PROCESSES)


def label_files(
    labeler: Labeler, inputs: list[Input], out: Path, request: Request, reporter: Reporter = SILENT
) -> Iterator[Result]:
    """Photos in order, then videos. A file that fails gives a result with an error, and the rest go on."""
    with file_lock(out, wait=True, is_folder=True):
        for folder in {each.folder for each in inputs}:
            remove_abandoned(out / folder)
            remove_abandoned(out / POLYGONS / folder)
        planner = Planner(out, request.kinds, (labeler.card.digest, labeler.options))
        photos = [each for each in inputs if not is_video(each.path)]
        yield from reporter.track("Labeling", _label_photos(labeler, photos, planner, request, reporter), len(photos))
        for job in planner.jobs(each for each in inputs if is_video(each.path)):
            yield _attempt(labeler, job, request, reporter)
