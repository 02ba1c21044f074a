"""A video to an overlay video, streamed frame by frame."""

import math
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer, OutputContainer
from av.video.reformatter import ColorRange, Colorspace

from crrn_cli.artifacts.stamps import add_stamp
from crrn_cli.drawing import LEGEND_SHARE, blend, class_shares, draw_legend
from crrn_cli.errors import CrrnError, reading
from crrn_cli.images import count_ids
from crrn_cli.inference.labeler import Labeler
from crrn_cli.outputs.frames import as_shown, orientation
from crrn_cli.outputs.jobs import Job
from crrn_cli.utils.files import atomic_write
from crrn_cli.utils.parallel import thread_map
from crrn_cli.utils.progress import Reporter

# Playlists can name other files and addresses, so only plain containers are opened.
CONTAINERS = {"format_whitelist": "mov,matroska,avi,mpeg,mpegts,asf"}
ENCODER = {"preset": "superfast", "crf": "23", "bf": "0"}
LOWEST_COPIED_RATE = {"aac": 0, "opus": 0, "mp3": 16_000}  # of the sound that browsers play and MP4 holds
BT709 = 1
SLACK = 1.0  # seconds that the last frame may last, in a file that does not count its frames


def _open(path: Path) -> InputContainer:
    with reading(path, "a video"):
        container = av.open(str(path.resolve(strict=True)), container_options=CONTAINERS)
        if not container.streams.video:
            raise ValueError("it has no pictures")
        return container


def count_frames(path: Path) -> int:
    with _open(path) as container:
        return container.streams.video[0].frames


def _declared_seconds(source: InputContainer) -> float:
    """How long the header says that the file lasts, or 0."""
    video = source.streams.video[0]
    if "matroska" in source.format.name:
        return (source.duration or 0) / av.time_base
    ticks = video.frames if source.format.name == "avi" else video.duration if "mp4" in source.format.name else 0
    return float((ticks or 0) * (video.time_base or 0))


def _frames(path: Path, source: InputContainer, output: OutputContainer, reporter: Reporter) -> Iterator[av.VideoFrame]:
    """The decoded frames. The sound goes to `output` on the way."""
    video = source.streams.video[0]
    sound = next((each for each in source.streams.audio if each.codec_context), None)
    if source.streams.audio and not sound:
        reporter.note(f"{path}: its sound is in a format that cannot be read, so the overlay is silent.")
    decoder = sound and sound.codec_context
    is_copied = decoder and decoder.sample_rate >= LOWEST_COPIED_RATE.get(decoder.codec.canonical_name, math.inf)
    track = sound and (output.add_stream_from_template(sound) if is_copied else output.add_stream("aac", 48000))
    packets, seen, end = source.demux(), 0, 0.0
    while True:
        with reading(path, "a video"):
            if (packet := next(packets, None)) is None:
                break
            if packet.size and (packet.stream is video or not video.frames):
                seen, ticks = seen + 1, (packet.pts or packet.dts or 0) + 2 * (packet.duration or 0)
                end = max(end, float(ticks * packet.time_base))
            is_decoded = packet.stream is video or (packet.stream is sound and not is_copied)
            frames = packet.decode() if is_decoded else []
        for frame in frames:
            if isinstance(frame, av.VideoFrame):
                yield frame
            elif isinstance(frame, av.AudioFrame) and track:
                output.mux(track.encode(frame))
        if track and is_copied and packet.stream is sound and packet.dts is not None:
            packet.stream = track
            output.mux(packet)
    if track and not is_copied:
        output.mux(track.encode(None))
    # A trimmed clip also has fewer frames than its header counts, but it lasts as long as that says.
    declared = _declared_seconds(source)
    if (seen < video.frames and end < declared) if video.frames else end + SLACK < declared:
        raise CrrnError(f"{path}: is cut short, as it ends after {end:.1f} of {declared:.1f} seconds. Copy it again.")


def _overlays(labeler: Labeler, frames: Iterator[av.VideoFrame]) -> Iterator[tuple[av.VideoFrame, np.ndarray]]:
    classes = labeler.card.classes

    def tint(frame: av.VideoFrame) -> tuple[av.VideoFrame, np.ndarray, dict[int, float]]:
        rgb = as_shown(frame)
        ids = labeler.label(rgb)
        return frame, blend(rgb, ids, classes), class_shares(count_ids(ids)[: len(classes)])

    shown: dict[int, None] = {}  # a class keeps its place in the legend, or the legend would flicker
    for frame, rgb, shares in thread_map(tint, frames):
        shown |= {index: None for index, share in shares.items() if share >= 5 * LEGEND_SHARE}
        yield frame, draw_legend(rgb, list(shown), classes)


def label_video(labeler: Labeler, job: Job, reporter: Reporter) -> int:
    """Write H.264 with the source's timing and sound, and return the number of frames."""
    try:
        return _transcode(labeler, job, reporter)
    except av.FFmpegError as error:
        raise CrrnError(f"{job.input}: cannot be converted ({error.strerror}). Save it again as H.264.") from error


def _transcode(labeler: Labeler, job: Job, reporter: Reporter) -> int:
    count = 0
    with _open(job.input) as source, atomic_write(job.targets["overlay"]) as scratch:
        video = source.streams.video[0]
        rate = video.guessed_rate or Fraction(25)
        tick = video.time_base or 1 / rate
        with _open(job.input) as probe, reading(job.input, "a video"):
            first = next(probe.decode(video=0))
        is_sideways = orientation(first) > 4
        with av.open(str(scratch), "w", "mp4", container_options={"movflags": "+faststart"}) as output:
            stream = output.add_stream("libx264", rate, ENCODER)
            encoder = stream.codec_context
            height, width = (first.width, first.height) if is_sideways else (first.height, first.width)
            encoder.height, encoder.width = height + height % 2, width + width % 2  # browsers need 4:2:0, which is even
            encoder.pix_fmt, stream.time_base, encoder.time_base = "yuv420p", tick, tick
            encoder.colorspace, encoder.color_range = BT709, ColorRange.MPEG
            if ratio := video.sample_aspect_ratio:
                encoder.sample_aspect_ratio = Fraction(ratio.numerator, ratio.denominator) ** (-1 if is_sideways else 1)
            overlays = _overlays(labeler, _frames(job.input, source, output, reporter))
            time = None
            for frame, rgb in reporter.track(f"Labeling {job.input.name}", overlays, video.frames or None):
                picture = av.VideoFrame.from_numpy_buffer(rgb, "rgb24").reformat(
                    encoder.width,
                    encoder.height,
                    "yuv420p",
                    dst_colorspace=Colorspace.ITU709,
                    dst_color_range=ColorRange.MPEG,
                )
                in_order = frame.pts is not None and (time is None or frame.pts > time)
                time = frame.pts if in_order else (time or 0) + max(1, round(1 / rate / tick))
                picture.pts, picture.time_base = time, tick
                output.mux(stream.encode(picture))
                count += 1
            output.mux(stream.encode(None))
        with scratch.open("r+b") as file:
            add_stamp(file, ".mp4", job.stamp("overlay"))
    return count
