"""A decoded frame as a player shows it: upright, and in the range of an ordinary screen."""

from functools import cache

import av
import cv2
import numpy as np

from crrn_cli.images import STEPS, turn_upright

PQ, HLG = 16, 18  # FFmpeg's numbers for the two transfer functions of ITU-R BT.2100
WHITE_NITS = 203  # diffuse white in HDR, by ITU-R BT.2408
KNEE = 0.7  # of the screen's range; what is brighter is compressed, so that a sky keeps its clouds
LEVELS = 2**16
BT2020_TO_BT709 = np.array([[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]])


def orientation(frame: av.VideoFrame) -> int:
    """The frame's display matrix as an EXIF orientation. `frame.rotation` takes a mirror for a half turn."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return 1
    a, b, _, c, d, *_ = np.frombuffer(bytes(matrix), np.int32).tolist()
    is_transposed = abs(b) > abs(a)
    steps = tuple(np.sign((b, c) if is_transposed else (d, a)))
    return next((number for number in STEPS if STEPS[number] == steps and (number > 4) == is_transposed), 1)


@cache
def _tone_curves(transfer: int) -> tuple[np.ndarray, np.ndarray]:
    """Tables from a 16-bit signal to light, where 65,535 is 1,000 nits, and from that light to a screen's bytes."""
    level = np.linspace(0, 1, LEVELS)
    if transfer == PQ:
        root = level ** (1 / 78.84375)
        nits = 10_000 * ((root - 0.8359375).clip(0) / (18.8515625 - 18.6875 * root)) ** (1 / 0.1593017578125)
    else:
        scene = np.where(level <= 0.5, level**2 / 3, (np.exp((level - 0.55991073) / 0.17883277) + 0.28466892) / 12)
        nits = 1000 * scene**1.2
    shown = (level * 1000 / WHITE_NITS) ** (1 / 2.4)
    shown = np.minimum(shown, KNEE) + (1 - KNEE) * np.tanh((shown - KNEE).clip(0) / (1 - KNEE) / 1.5)
    return np.rint((nits / 1000).clip(0, 1) * (LEVELS - 1)).astype(np.uint16), np.rint(255 * shown).astype(np.uint8)


def as_shown(frame: av.VideoFrame) -> np.ndarray:
    """uint8 (H, W, 3) RGB."""
    if frame.color_trc in (PQ, HLG):
        to_light, to_bytes = _tone_curves(frame.color_trc)
        signal: np.ndarray = frame.to_ndarray(format="rgb48le")
        light: np.ndarray = cv2.transform(to_light[signal], BT2020_TO_BT709)
        rgb = to_bytes[light]
    else:
        rgb = frame.to_ndarray(format="rgb24")
    return np.ascontiguousarray(turn_upright(rgb, orientation(frame)))
