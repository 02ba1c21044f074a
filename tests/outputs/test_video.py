from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest

from crrn_cli.outputs.frames import HLG, PQ, as_shown
from crrn_cli.outputs.video import count_frames
from tests.support import SHARED, needs_shared, scene, write

TIMES = [0, 40, 80, 200, 240, 400]  # milliseconds, unevenly spaced


def make_video(name, codec="libx264", size=(64, 96), sound=None, times=TIMES, aspect=None, **options):
    with av.open(name, "w", container_options=options) as output:
        stream = output.add_stream(codec, 25)
        encoder = stream.codec_context
        encoder.height, encoder.width = size
        encoder.pix_fmt = "yuv420p" if size[0] % 2 == 0 else "yuv444p"
        if aspect:
            encoder.sample_aspect_ratio = aspect
        track = sound and output.add_stream(sound, 8000, layout="mono")
        for time in times:
            frame = av.VideoFrame.from_ndarray(scene(time, size)[0], "rgb24")
            frame.pts, frame.time_base = time, Fraction(1, 1000)
            output.mux(stream.encode(frame))
        output.mux(stream.encode())
        if track:
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 4000), np.int16), "s16", "mono")
            silence.sample_rate, silence.pts = 8000, 0
            output.mux([*track.encode(silence), *track.encode()])
    return name


def first_frame(path):
    with av.open(str(path)) as video:
        return as_shown(next(video.decode(video=0)))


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
        ("a.mkv", {"sound": "mp3"}),
    ],
)
def test_frames_timing_and_sound_are_kept(crrn, trained, name, options):
    (line,) = crrn("label", make_video(name, **options), "--model", trained, "--json").lines
    assert line["frames"] == len(TIMES)
    assert timing(line["overlay"]) == timing(name)
    with av.open(line["overlay"]) as video:
        stream = video.streams.video[0]
        assert (stream.codec_context.name, stream.codec_context.pix_fmt) == ("h264", "yuv420p")
        assert [track.codec_context.name for track in video.streams.audio] == ["aac"] * ("sound" in options)
        sky = next(video.decode(stream)).to_ndarray(format="rgb24")[2, 2]
        assert np.abs(sky - np.array([110, 176, 241])).max() < 20
    assert crrn("label", name, "--model", trained, "--json", "--skip-existing").lines == [line]


@pytest.mark.parametrize(
    ("matrix", "shown"),
    [
        ((0, 1, -1, 0), lambda rgb: np.rot90(rgb, -1)),
        ((0, -1, 1, 0), np.rot90),
        ((-1, 0, 0, -1), lambda rgb: np.rot90(rgb, 2)),
        ((-1, 0, 0, 1), np.fliplr),
        ((1, 0, 0, -1), np.flipud),
        ((0, 1, 1, 0), lambda rgb: rgb.swapaxes(0, 1)),
    ],
)
def test_a_phones_turn_or_mirror_is_applied(crrn, matrix, shown):
    content = Path(make_video("plain.mp4", aspect=Fraction(4, 3))).read_bytes()
    plain, turned = (np.array([a, b, 0, c, d], ">i4") * 65536 for a, b, c, d in ((1, 0, 0, 1), matrix))
    at = content.index(plain.astype(">i4").tobytes(), content.index(b"tkhd"))
    write("a.mp4", content[:at] + turned.astype(">i4").tobytes() + content[at + 20 :])
    expected = shown(first_frame("plain.mp4"))
    assert np.array_equal(first_frame("a.mp4"), expected)
    overlay = crrn("label", "a.mp4", "--json").json["overlay"]
    assert first_frame(overlay).shape == expected.shape
    with av.open(overlay) as video:
        assert float(video.streams.video[0].sample_aspect_ratio) == pytest.approx(3 / 4 if matrix[1] else 4 / 3)


@pytest.mark.parametrize(("transfer", "grey", "white"), [(HLG, 0.38, 0.75), (PQ, 0.38, 0.58)])
def test_hdr_is_shown_with_its_contrast(transfer, grey, white):
    """ITU-R BT.2408 gives the signals of a grey card, at 26 nits, and of diffuse white, at 203."""
    signal = np.repeat([0, grey, white, white + 0.1], 16)[None, :, None] * np.ones((16, 1, 3))
    frame = av.VideoFrame.from_ndarray(np.uint16(signal * 65535), "rgb48le").reformat(format="yuv420p10le")
    with av.open("a.mov", "w") as output:
        stream = output.add_stream("libx264", 25)
        encoder = stream.codec_context
        encoder.height, encoder.width, encoder.pix_fmt = 16, 64, "yuv420p10le"
        encoder.color_trc = frame.color_trc = transfer
        output.mux([*stream.encode(frame), *stream.encode()])
    black, middle, paper, highlight = first_frame("a.mov")[8, 8::16, 1].astype(int)
    assert black < 4
    assert middle == pytest.approx(255 * (26 / 203) ** (1 / 2.4), abs=4)
    assert 215 < paper < highlight - 10


def test_sound_without_a_decoder_is_dropped_with_a_note(crrn):
    content = Path(make_video("a.mkv", sound="aac")).read_bytes()
    told = crrn("label", write("a.mkv", content.replace(b"A_AAC", b"A_XYZ")), "--json")
    assert "silent" in told.err
    assert told.json["frames"] == len(TIMES)


@pytest.mark.parametrize(
    ("name", "options"), [("a.mp4", {"movflags": "+faststart"}), ("a.mkv", {}), ("a.avi", {"codec": "mpeg4"})]
)
def test_a_cut_video_is_named_and_leaves_nothing(crrn, name, options):
    content = Path(make_video(name, times=range(0, 6000, 200), **options)).read_bytes()
    for kept in (0, 100, len(content) * 2 // 3):
        assert f"cut{name}" in crrn("label", write(f"cut{name}", content[:kept]), status=1).err
    assert not list(Path().glob("predictions/*"))
    assert crrn("label", name, "--json").json["frames"] == 30


def test_a_playlist_cannot_pull_in_other_files(crrn):
    make_video("private.mp4")
    assert "a.mp4" in crrn("label", write("a.mp4", "ffconcat version 1.0\nfile private.mp4\n"), status=1).err


@needs_shared
def test_the_dashcam_clip(crrn):
    clip = SHARED / "samples/video/solidWhiteRight.mp4"
    overlay = Path(crrn("label", clip, "--json").json["overlay"])
    assert count_frames(overlay) == 221
    assert timing(overlay) == timing(clip)
