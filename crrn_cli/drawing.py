"""Maps drawn over photos, with a legend."""

import math
import unicodedata
from contextlib import suppress
from functools import lru_cache

import cv2
import font_source_sans_pro
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from crrn_cli.classes import ClassTable, Colour

OPACITY = 0.5
OUTLINE = np.linspace(170, 255, 256).astype(np.uint8)  # a class's colour, made pale
OUTLINE_SIDES = 500  # a photo's side, in widths of an outline
LEGEND_BACKGROUND = (24, 24, 28)
LEGEND_SHARE = 0.001  # smaller classes are too small to find in the picture
EAST_ASIAN_FONTS = ("NotoSansCJK-Regular.ttc", "msyh.ttc", "Hiragino Sans GB.ttc", "wqy-microhei.ttc")
STRIP_PIXELS = 2**18


def colourise(ids: np.ndarray, classes: ClassTable) -> np.ndarray:
    return cv2.applyColorMap(ids, classes.palette[:, None])


def blend(rgb: np.ndarray, ids: np.ndarray, classes: ClassTable) -> np.ndarray:
    """Tint `rgb` and outline its regions, in place, in strips that stay in the cache."""
    rows, line = max(1, STRIP_PIXELS // ids.shape[1]), max(1, round(ids.size**0.5 / OUTLINE_SIDES))
    for top in range(0, len(ids), rows):
        strip, part = rgb[top : top + rows], ids[top : top + rows]
        tint = colourise(part, classes)
        cv2.addWeighted(strip, 1 - OPACITY, tint, OPACITY, 0, dst=strip)
        below = ids[top + line : top + line + rows]
        border = np.zeros(part.shape, bool)
        np.not_equal(part[:, :-line], part[:, line:], out=border[:, :-line])
        border[: len(below)] |= part[: len(below)] != below
        pixels = np.flatnonzero(border)
        strip.reshape(-1, 3)[pixels] = OUTLINE[tint.reshape(-1, 3)[pixels]]
    return rgb


def class_shares(pixels: np.ndarray) -> dict[int, float]:
    """From each class's count of pixels, the share of each class found, largest first."""
    return {int(id_): float(pixels[id_] / pixels.sum()) for id_ in np.argsort(-pixels, kind="stable") if pixels[id_]}


def _font(text: str, size: int) -> ImageFont.FreeTypeFont:
    """Source Sans has Latin, Greek and Cyrillic. For East Asian scripts, the system may have a font."""
    for name in EAST_ASIAN_FONTS if any(unicodedata.east_asian_width(letter) == "W" for letter in text) else ():
        with suppress(OSError):
            return ImageFont.truetype(name, size)
    return ImageFont.truetype(font_source_sans_pro.font_files_otf["SourceSansPro"], size)


@lru_cache(1024)
def _legend_entry(name: str, colour: Colour, size: int) -> np.ndarray:
    text = unicodedata.normalize("NFC", " ".join(name.split()))[:28]
    font = _font(text, size * 11 // 10)
    pad, height = size // 3, size * 3 // 2
    entry = Image.new("RGB", (int(font.getlength(text)) + size + 4 * pad, height), LEGEND_BACKGROUND)
    draw = ImageDraw.Draw(entry)
    top = (height - size) // 2
    draw.rectangle((pad, top, pad + size - 1, top + size - 1), colour, (200, 200, 200))
    draw.text((size + 2 * pad, height / 2), text, "white", font, "lm")
    return np.asarray(entry)


def draw_caption(strip: np.ndarray, heading: str, name: str) -> None:
    """Fill a strip with a line of text, in place. A long name keeps its end."""
    font, image = _font(name, len(strip) * 3 // 4), Image.fromarray(strip)
    name, left = unicodedata.normalize("NFC", " ".join(name.split()))[-200:], font.getlength(f"{heading}  ")
    while left + font.getlength(name) > image.width:
        name = "..." + name[4:]
    draw = ImageDraw.Draw(image)
    draw.text((0, len(strip) / 2), heading, (255, 214, 102), font, "lm")
    draw.text((left, len(strip) / 2), name, "white", font, "lm")
    strip[:] = image


def draw_legend(
    rgb: np.ndarray, ids: list[int], classes: ClassTable, most: float = 0.3, worth: np.ndarray | None = None
) -> np.ndarray:
    """Lay the classes out in a corner, in place, covering at most that share of the height.

    `worth` is a coarse map of what should stay in view. Without it, the corner is the bottom left one.
    """
    height, width = rgb.shape[:2]
    size = max(9, round((height * width) ** 0.5 / 48))
    lines: list[list[np.ndarray]] = []
    used = width
    for index in ids:
        entry = _legend_entry(classes.names[index], classes.colours[index], size)[:, :width]
        if used + entry.shape[1] > width:
            if (len(lines) + 1) * len(entry) > most * height:
                break
            lines.append([])
            used = 0
        lines[-1].append(entry)
        used += entry.shape[1]
    if not lines:
        return rgb
    strips = [np.hstack(line) for line in lines]
    tall, wide = sum(map(len, strips)), max(strip.shape[1] for strip in strips)
    top, is_right = height - tall, False
    if worth is not None:
        rows, columns = math.ceil(len(worth) * tall / height), math.ceil(worth.shape[1] * wide / width)
        hidden = {
            (top, is_right): band[:, -columns:].sum() if is_right else band[:, :columns].sum()
            for top, band in ((height - tall, worth[-rows:]), (0, worth[:rows]))
            for is_right in (False, True)
        }
        top, is_right = min(hidden, key=hidden.__getitem__)
    for strip in strips:
        left = width - strip.shape[1] if is_right else 0
        rgb[top : top + len(strip), left : left + strip.shape[1]] = strip
        top += len(strip)
    return rgb


def draw_overlay(rgb: np.ndarray, ids: np.ndarray, classes: ClassTable, shares: dict[int, float]) -> np.ndarray:
    """Turn `rgb` into the overlay, in place."""
    shown = [index for index, share in shares.items() if share >= LEGEND_SHARE]
    rarity = np.zeros(256)
    rarity[list(shares)] = [1 / share for share in shares.values()]  # so that each class counts the same
    step = max(1, min(ids.shape) // 64)
    return draw_legend(blend(rgb, ids, classes), shown, classes, worth=rarity[ids[::step, ::step]])
