"""From any reader's samples to a checked dataset."""

import math
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from crrn_cli.classes import ClassTable, parse_colour
from crrn_cli.data.dataset import Dataset
from crrn_cli.data.formats import READERS, detect_format
from crrn_cli.data.recipe import Recipe
from crrn_cli.data.sample import Annotations, Findings, Sample
from crrn_cli.data.sheet import contact_sheet
from crrn_cli.data.source import Source, open_source
from crrn_cli.data.splits import settle_splits, with_given_splits
from crrn_cli.data.writer import DatasetWriter, Packed, pack
from crrn_cli.errors import CrrnError
from crrn_cli.images import read_photo, read_size, turn_upright
from crrn_cli.limits import MAX_IMAGES
from crrn_cli.sizing import Sizing, whole_blocks
from crrn_cli.utils.files import atomic_write, file_lock, remove_partials, write_bytes
from crrn_cli.utils.progress import SILENT, Reporter

LARGEST_AREA = 384 * 384  # of a working size that crrn picks: beyond it, training slows and gains little
TILE = 384


@dataclass(frozen=True)
class Prepared:
    recipe: Recipe  # with every decision filled in
    source_names: list[str]
    findings: Findings
    sheet: Path


def prepare(recipe: Recipe, origin: Path | None, out: Path, reporter: Reporter = SILENT) -> Prepared:
    findings = Findings(reporter)
    with file_lock(out):
        if out.exists():
            try:
                Dataset(out).close()
            except CrrnError as error:
                raise CrrnError(f"{error}\nIt is left as it is: remove it, or choose another --out.") from error
        remove_partials(out)
        with open_source(recipe, origin, reporter) as source:
            if recipe.format == "auto":
                recipe = replace(recipe, format=detect_format(source))
            annotations = READERS[recipe.format](source, recipe, findings)
            sizing = _write(annotations, source, recipe, out, findings)
        sheet = out.with_suffix(".sheet.jpg")
        with closing(Dataset(out)) as dataset:
            write_bytes(sheet, contact_sheet(dataset))
    return Prepared(replace(recipe, size=list(sizing.size)), annotations.names, findings, sheet)


def _write(annotations: Annotations, source: Source, recipe: Recipe, out: Path, findings: Findings) -> Sizing:
    if not 0 < len(annotations.samples) <= MAX_IMAGES:
        findings.raise_problems()
        missed = findings.left_out_examples()
        raise CrrnError(
            f"{source.root}: {len(annotations.samples)} labelled images found for {recipe.name}, and a dataset "
            f"needs 1 to {MAX_IMAGES:,}. Pass the folder or archive that holds both photos and labels.{missed}"
        )
    classes, ids = _choose_classes(annotations, source, recipe)
    samples = with_given_splits(annotations.samples, source, recipe, findings)
    sizing = _choose_sizing(samples, recipe)
    kept = []
    with atomic_write(out) as scratch, scratch.open("w+b") as file, closing(DatasetWriter(file)) as writer:
        for sample, packed in findings.survey("Reading images", lambda s: _load(s, ids, classes, sizing), samples):
            if packed.entry.class_pixels.sum() < recipe.min_labelled * math.prod(packed.entry.size):
                findings.left_out[f"under {recipe.min_labelled:.0%} labelled"].append(sample.name)
                continue
            kept.append(sample)
            if recipe.skip_bad or not findings.problems:
                writer.append(packed)
        if not recipe.skip_bad or not kept:
            findings.raise_problems()
        if not any(entry.class_pixels.any() for entry in writer.entries):
            raise CrrnError(f"{source.root}: no pixel has a class. Check the labels, and any --void or ignore.")
        settle_splits(writer.entries, kept, recipe, findings)
        writer.finish(recipe.name, classes, sizing, recipe.benchmark, recipe.citation)
    if np.count_nonzero(sum(entry.class_pixels for entry in writer.entries)) == 1:
        findings.notes.append("Only one class has pixels, so a model would have nothing to tell apart.")
    if recipe.images and len(kept) != recipe.images:
        findings.notes.append(f"{len(kept):,} images, where the full set has {recipe.images:,}: scores will differ.")
    return sizing


def _choose_classes(annotations: Annotations, source: Source, recipe: Recipe) -> tuple[ClassTable, dict[str, int]]:
    """The final table, and the id in it of each of the source's names."""
    if unknown := [name for name in recipe.ignore if name not in (*annotations.names, *recipe.rename.values())]:
        raise CrrnError(f"The recipe ignores {unknown[0]}, but the classes are: {', '.join(annotations.names)}.")
    # A benchmark's recipe covers several layouts, each with its own names.
    if not recipe.benchmark and (unknown := [name for name in recipe.rename if name not in annotations.names]):
        raise CrrnError(f"The recipe renames {unknown[0]}, but the classes are: {', '.join(annotations.names)}.")
    renamed = {name: recipe.rename.get(name, name) for name in annotations.names if name not in recipe.ignore}
    names = recipe.classes or [name for name in dict.fromkeys(renamed.values()) if name not in recipe.ignore]
    if recipe.most_common:
        names = sorted(names, key=lambda name: (-annotations.frequency[name], name))[: recipe.most_common]
    if not names or not all(names) or len(set(names)) < len(names):
        raise CrrnError(f"{source.root}: no class is left, or a name is empty or repeated. Check the class names.")
    colours = (
        {}
        if recipe.classes
        else {new: annotations.colours[old] for old, new in renamed.items() if old in annotations.colours}
    )
    table = ClassTable.from_names(names, colours | {name: parse_colour(c) for name, c in recipe.colours.items()})
    return table, {old: names.index(new) for old, new in renamed.items() if new in names}


def _choose_sizing(samples: list[Sample], recipe: Recipe) -> Sizing:
    sizes = []
    for sample in samples[:: max(1, len(samples) // 100)]:
        with suppress(CrrnError):  # reported when the image is read
            sizes.append(read_size(sample.image)[0])
    sizes = sizes or [(TILE, TILE)]
    height, width = sorted(sizes, key=lambda size: size[1] / size[0])[len(sizes) // 2]
    area = float(np.median([rows * columns for rows, columns in sizes]))
    if recipe.full_resolution:
        rows, columns = recipe.size or (TILE, TILE)
        return Sizing(rows, columns, "tiles")
    aspect, chosen = np.clip(width / height, 1 / 4, 4), np.clip(area, 64 * 64, LARGEST_AREA)
    rows, columns = recipe.size or (
        whole_blocks(math.sqrt(chosen / aspect)),
        whole_blocks(math.sqrt(chosen * aspect)),
    )
    return Sizing(rows, columns, "area", round(math.sqrt(rows * columns / area), 4))


def _load(sample: Sample, ids: Mapping[str, int], classes: ClassTable, sizing: Sizing) -> Packed:
    rgb = read_photo(sample.image)
    size = (rgb.shape[0], rgb.shape[1])
    labels = sample.paint(size, ids)
    if labels.shape != size and labels.shape[::-1] == size and (turn := read_size(sample.image)[1]) > 4:
        labels = turn_upright(labels, turn)  # drawn by a tool that ignores EXIF
    if labels.shape != size:
        raise CrrnError(
            f"{sample.annotation} is {labels.shape[1]}×{labels.shape[0]}, but {sample.image} is {size[1]}×{size[0]}."
        )
    return pack(sample.name, rgb, np.ascontiguousarray(labels), len(classes), sizing.working_size(size))
