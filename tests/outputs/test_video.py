from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest

from crrn_cli.outputs.video import count_frames
from tests.support import SHARED, needs_shared, scene, write

TIMES = [0, 40, 80, 200, 240, 400]  # milliseconds, unevenly spaced


def make_video(name, codec="libx264", size=(64, 96), sound=None, **options):
    with av.open(name, "w", container_options=options) as output:
        stream = output.add_stream(codec, 25)
        stream.height, stream.width = size
        stream.pix_fmt = "yuv420p" if size[0] % 2 == 0 else "yuv444p"
        track = sound and output.add_stream(sound, 8000, layout="mono")
        for time in TIMES:
            frame = av.VideoFrame.from_ndarray(scene(time, size)[0], "rgb24")
            frame.pts, frame.time_base = time, Fraction(1, 1000)
            output.mux(stream.encode(frame))
        output.mux(stream.encode())
        if track:
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 4000), np.int16), "s16", "mono")
            silence.sample_rate, silence.pts = 8000, 0
            output.mux([*track.encode(silence), *track.encode()])
    return name


def timing(path):
    with av.open(str(path)) as video:
        return [round(frame.time, 3) for frame in video.decode(video=0)]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mp4", {"sound": "aac"}),
        ("a.mkv", {"size": (65, 97)}),
        ("a.mov", {"sound": "pcm_s16le"}),
        ("a.avi", {"codec": "mpeg4"}),
    ],
)
def test_frames_timing_and_sound_are_kept(crrn, trained, name, options):
    (line,) = crrn("label", make_video(name, **options), "--model", trained, "--json").lines
    assert line["frames"] == len(TIMES)
    assert timing(line["overlay"]) == timing(name)
    with av.open(line["overlay"]) as video:
        stream = video.streams.video[0]
        assert (stream.codec_context.name, stream.pix_fmt) == ("h264", "yuv420p")
        assert [track.codec_context.name for track in video.streams.audio] == ["aac"] * ("sound" in options)
        sky = next(video.decode(stream)).to_ndarray(format="rgb24")[2, 2]
        assert np.abs(sky - np.array([110, 176, 241])).max() < 20
    assert crrn("label", name, "--model", trained, "--json", "--skip-existing").lines == [line]


def test_a_phones_rotation_is_applied(crrn):
    content = Path(make_video("a.mp4")).read_bytes()
    plain, turned = (np.array(m, ">i4").tobytes() for m in ([65536, 0, 0, 0, 65536], [0, 65536, 0, -65536, 0]))
    at = content.index(plain, content.index(b"tkhd"))
    write("a.mp4", content[:at] + turned + content[at + len(plain) :])
    with av.open(crrn("label", "a.mp4", "--json").json["overlay"]) as video:
        assert next(video.decode(video=0)).to_ndarray(format="rgb24").shape == (96, 64, 3)


def test_a_cut_video_is_named_and_leaves_nothing(crrn):
    content = Path(make_video("a.mp4", movflags="+faststart")).read_bytes()
    for kept in (0, 100, len(content) * 2 // 3):
        assert "cut.mp4" in crrn("label", write("cut.mp4", content[:kept]), status=1).err
    assert not list(Path().glob("predictions/*"))


def test_a_playlist_cannot_pull_in_other_files(crrn):
    make_video("private.mp4")
    assert "a.mp4" in crrn("label", write("a.mp4", "ffconcat version 1.0\nfile private.mp4\n"), status=1).err


@needs_shared
def test_the_dashcam_clip(crrn):
    clip = SHARED / "samples/video/solidWhiteRight.mp4"
    overlay = Path(crrn("label", clip, "--json").json["overlay"])
    assert count_frames(overlay) == 221
    assert timing(overlay) == timing(clip)
