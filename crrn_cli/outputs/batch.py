"""Many inputs to their files. Each thread decodes, predicts and encodes, so the three overlap."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from crrn_cli.data.mask_files import read_mask
from crrn_cli.drawing import class_shares, draw_overlay
from crrn_cli.errors import CrrnError, WriteError
from crrn_cli.images import encode_jpeg, encode_png
from crrn_cli.inference.labeler import Labeler, confidence, without_missing
from crrn_cli.inference.upsample import upsample_argmax
from crrn_cli.outputs.names import Job, is_video, plan_jobs
from crrn_cli.utils.files import file_lock, remove_abandoned
from crrn_cli.utils.parallel import thread_map
from crrn_cli.utils.progress import SILENT, Reporter

LONGEST_JPEG_SIDE = 65_500
LARGE = 2_000_000  # pixels, from which a second thread for the map pays


@dataclass(frozen=True)
class Result:
    job: Job
    shares: dict[int, float] = field(default_factory=dict)
    frames: int | None = None
    error: CrrnError | None = None
    was_skipped: bool = False


def label_photo(labeler: Labeler, job: Job) -> dict[int, float]:
    classes = labeler.card.classes
    rgb, missing = labeler.read(job.image)
    size = (rgb.shape[0], rgb.shape[1])
    if "overlay" in job.targets and max(size) > LONGEST_JPEG_SIDE:
        raise CrrnError(f"{job.input}: too long for a JPEG overlay. Pass --no-overlay.")
    ids, *others = labeler.maps(rgb, None, [upsample_argmax, *[confidence] * ("confidence" in job.targets)])
    ids = without_missing(ids, missing)
    if others:
        job.write("confidence", encode_png(others[0]))
    if "polygons" in job.targets:
        from crrn_cli.outputs.polygons import labelme_document

        job.write("polygons", labelme_document(ids, classes, rgb, job.input, job.targets["polygons"]))

    def write_mask() -> None:
        job.write("mask", encode_png(ids, classes.palette))

    with ThreadPoolExecutor(1) as beside:
        finish_mask = beside.submit(write_mask).result if ids.size > LARGE else write_mask
        shares = class_shares(ids, classes)
        if "overlay" in job.targets:
            job.write("overlay", encode_jpeg(draw_overlay(rgb, ids, classes, shares)))
        finish_mask()
    return shares


def label_files(
    labeler: Labeler,
    inputs: list[tuple[Path, Path]],
    out: Path,
    kinds: list[str],
    skip_done: bool = False,
    reporter: Reporter = SILENT,
) -> Iterator[Result]:
    """Photos in order, then videos. A file that fails gives a result with an error, and the rest go on."""

    def attempt(job: Job) -> Result:
        skip = skip_done and job.is_done
        try:
            if is_video(job.input):
                from crrn_cli.outputs.video import count_frames, label_video

                frames = count_frames(job.targets["overlay"]) if skip else label_video(labeler, job, reporter)
                return Result(job, frames=frames, was_skipped=skip)
            if skip:
                return Result(
                    job,
                    class_shares(read_mask(job.targets["mask"]).values, labeler.card.classes),
                    was_skipped=True,
                )
            return Result(job, label_photo(labeler, job))
        except WriteError:
            raise  # every other file would fail too
        except CrrnError as error:
            return Result(job, error=error)

    with file_lock(out, wait=True):
        for folder in {folder for _, folder in inputs}:
            remove_abandoned(folder)
        settings = (labeler.card.digest, labeler.options)
        photos = [entry for entry in inputs if not is_video(entry[0])]
        videos = [entry for entry in inputs if is_video(entry[0])]
        jobs = plan_jobs(photos, kinds, settings, labeler.card.intensity.files)
        yield from reporter.track("Labeling", thread_map(attempt, jobs), len(photos))
        yield from map(attempt, plan_jobs(videos, kinds, settings))
