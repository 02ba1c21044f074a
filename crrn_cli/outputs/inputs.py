"""The photos and videos that `label` was pointed at."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from crrn_cli.artifacts.stamps import read_stamp
from crrn_cli.errors import CrrnError
from crrn_cli.images import ImageSource, channel_files, images_in, is_image
from crrn_cli.utils.files import walk

VIDEO_SUFFIXES = {".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".mts", ".wmv"}
RESULT_NAME = re.compile(r"_(mask|confidence|binary|cutout)\.(png|tif)$|_overlay\.(jpg|mp4)$")
POLYGONS = "polygons"  # the folder, under --out, of LabelMe files and their photos


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


@dataclass(frozen=True)
class Input:
    path: Path
    real: Path  # without links
    folder: Path  # the one under --out that mirrors its place, relative to that

    def images(self, files: int) -> list[ImageSource]:
        """For a model that reads an image from that many files. A file with a later channel gives none."""
        name = self.path.name
        if files > 1 and name in channel_files(re.sub(r"_\d{4}(?=\.\w+$)", "_0000", name), files)[1:]:
            return []
        try:
            return images_in(self.path, files)
        except CrrnError:  # it is named when it is read
            return [self.path]


def find_inputs(paths: Iterable[Path], out: Path) -> list[Input]:
    """Each photo or video once. Results that lie among the photos are passed over."""
    paths, out = list(paths), out.resolve()
    found: dict[Path, Input] = {}
    resolved = cache(Path.resolve)
    are_several = sum(each.is_dir() for each in paths) > 1
    for path in paths:
        root = path.resolve()
        if not path.is_dir():
            found.setdefault(root, Input(path, root, Path()))
            continue
        holds_out = out != root and out.is_relative_to(root)
        copies = None if root.is_relative_to(out / POLYGONS) or not (out / POLYGONS).is_dir() else out / POLYGONS
        if not (files := [file for file in walk(path) if is_image(file) or is_video(file)]):
            raise CrrnError(f"{path}: no photos or videos in this folder. Check the path.")
        for file in files:
            real = file.resolve() if file.is_symlink() else resolved(file.parent) / file.name
            # In the output folder, an edited result is still a result.
            is_result = RESULT_NAME.search(file.name) and ((holds_out and real.is_relative_to(out)) or read_stamp(file))
            if not is_result and not (copies and real.is_relative_to(copies) and real.with_suffix(".json").exists()):
                found.setdefault(real, Input(file, real, Path(root.name * are_several) / file.parent.relative_to(path)))
    return list(found.values())
