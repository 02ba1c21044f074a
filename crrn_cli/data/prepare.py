"""From a recipe and its files to a checked dataset."""

import math
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from crrn_cli.classes import VOID, ClassTable
from crrn_cli.data.class_choice import choose_classes
from crrn_cli.data.corrections import find_corrections, with_corrections, without_corrections
from crrn_cli.data.dataset import Dataset, hash_fraction
from crrn_cli.data.detect import detect
from crrn_cli.data.digests import describe_content
from crrn_cli.data.duplicates import thumbnail
from crrn_cli.data.findings import UNREVIEWED, Findings, examples
from crrn_cli.data.formats import FORMATS
from crrn_cli.data.given_splits import with_given_splits
from crrn_cli.data.groups import find_groups
from crrn_cli.data.intensity import choose_intensity, try_header
from crrn_cli.data.patterns import Pattern
from crrn_cli.data.question import option_words
from crrn_cli.data.recipe import Recipe
from crrn_cli.data.replacing import Earlier, describe_origin
from crrn_cli.data.resolution import SAMPLE, choose_sizing
from crrn_cli.data.sample import Annotations, Sample
from crrn_cli.data.sheet import contact_sheet
from crrn_cli.data.source import Source, open_source
from crrn_cli.data.splits import assign_splits, is_ranked, rank_key
from crrn_cli.data.writer import DatasetWriter, Entry, Packed, Provenance, pack, photo_digest
from crrn_cli.errors import CrrnError
from crrn_cli.images import Page, list_pages, read_header, read_raster, turn_upright
from crrn_cli.limits import MAX_IMAGES
from crrn_cli.rasters import Intensity
from crrn_cli.sizing import Sizing
from crrn_cli.utils.files import atomic_write, file_lock, remove_partials, write_bytes
from crrn_cli.utils.progress import SILENT, Reporter
from crrn_cli.utils.shell import quoted

UNANNOTATED = "image without labels"


@dataclass(frozen=True)
class Prepared:
    recipe: Recipe  # with every decision filled in
    source_names: list[str]
    findings: Findings
    sheet: Path


def prepare(
    recipe: Recipe, origin: Path | None, out: Path, reporter: Reporter = SILENT, force: bool = False
) -> Prepared:
    """`force` replaces a dataset that came from another source, and lets no photo keep its earlier split."""
    findings, made_from = Findings(reporter), describe_origin(origin, recipe.name, out)
    with file_lock(out):
        earlier = Earlier.read(out) if out.exists() else None
        if earlier := None if force else earlier:
            earlier.check_origin(made_from)
        remove_partials(out)
        if origin is None and recipe.download:
            from crrn_cli.data.download import download

            recipe = download(recipe, reporter)
        with open_source(recipe, origin) as source:
            corrections = find_corrections(source)
            recipe = detect(without_corrections(source, corrections), recipe, bool(corrections))
            patterns = quoted(option_words({"images": recipe.images, "masks": recipe.masks}))
            reporter.note(f"Reading {FORMATS[recipe.format].title}" + (f": {patterns}" if patterns else "."))
            annotations = _read(source, corrections, recipe, findings)
            recipe = _write(annotations, source, recipe, out, made_from, earlier, findings)
        sheet = out.with_suffix(".sheet.jpg")
        with closing(Dataset(out)) as dataset:
            write_bytes(sheet, contact_sheet(dataset))
            findings.notes += [] if origin else describe_content(dataset, recipe)
    return Prepared(recipe, annotations.names, findings, sheet)


def _read(source: Source, corrections: list[str], recipe: Recipe, findings: Findings) -> Annotations:
    format_ = FORMATS[recipe.format]
    main = source if recipe.format == "labelme" else without_corrections(source, corrections)
    annotations = format_.read(main if format_.has_masks else main.narrowed(recipe), recipe, findings)
    if recipe.format != "labelme" and (corrections or recipe.with_labelme):
        documents = source.documents(".json") if recipe.with_labelme else corrections
        annotations = with_corrections(annotations, documents, source, recipe, findings)
    findings.left_out[UNREVIEWED] += [] if corrections else source.model_masks
    samples, background = list(annotations.samples), annotations.background
    if not 0 < len(samples) <= MAX_IMAGES:
        findings.raise_problems(can_skip=False)
        findings.left_out[UNANNOTATED] += annotations.unannotated
        raise CrrnError(
            "\n  ".join([
                f"{source.root}: {len(samples)} labelled images found for {recipe.name}, and a dataset needs 1 to "
                f"{MAX_IMAGES:,}. Pass the folder or archive that holds both photos and labels.",
                *findings.left_out_lines(),
            ])
        )  # fmt: skip
    if not recipe.keep_unannotated:
        findings.left_out[UNANNOTATED] += annotations.unannotated
    elif background is None:
        raise CrrnError(f"{source.root}: --keep-unannotated needs a class called background, or one for the value 0.")
    else:
        for name, pages in findings.survey(
            "Pairing", lambda name: list_pages(source.files[name]), annotations.unannotated
        ):
            samples += [
                Sample(
                    name,
                    page,
                    source.files[name],
                    lambda size, ids: np.full(size, ids.get(background, VOID), np.uint8),
                    page.number if isinstance(page, Page) else 0,
                )
                for page in pages
            ]
        findings.notes.append(f"{len(annotations.unannotated):,} photos without labels are kept as all {background}.")
    patterns = list(map(Pattern, recipe.images))
    for at, sample in enumerate(samples):
        if match := next(filter(None, (pattern.match(sample.name) for pattern in patterns)), None):
            samples[at] = replace(
                sample, split=match.get("{split}") or sample.split, group=sample.group or match.get("{group}")
            )
    return replace(annotations, samples=samples)


def _write(
    annotations: Annotations,
    source: Source,
    recipe: Recipe,
    out: Path,
    made_from: str,
    earlier: Earlier | None,
    findings: Findings,
) -> Recipe:
    classes, ids = choose_classes(annotations, recipe, findings)
    samples, splits_from = with_given_splits(annotations.samples, annotations.splits_from, source, recipe, findings)
    if is_ranked(recipe):
        samples.sort(key=lambda sample: rank_key(sample, recipe))
    intensity = choose_intensity(samples, annotations.files_per_image, recipe, findings)
    headers = map(try_header, samples[:: max(1, len(samples) // 100)])
    maps = _training_maps(samples, ids, intensity, recipe)
    sizing, reason = choose_sizing([header.size for header in headers if header], maps, len(classes), recipe)
    findings.notes += [reason] if reason else []

    def load(sample: Sample) -> tuple[Packed, np.ndarray | None]:
        return _load(sample, ids, classes, sizing, intensity, not recipe.benchmark)

    kept, thumbnails = [], []
    with atomic_write(out) as scratch, scratch.open("w+b") as file, closing(DatasetWriter(file)) as writer:
        for sample, (packed, small) in findings.survey("Reading images", load, samples):
            labelled = packed.entry.class_pixels.sum()
            if labelled < recipe.min_labelled * math.prod(packed.entry.size):
                findings.left_out[f"under {recipe.min_labelled:.0%} labelled"].append(sample.name)
            elif not labelled and sample.split == "test" and not recipe.benchmark:
                findings.left_out["test image whose labels are withheld or all void"].append(sample.name)
            else:
                kept.append(sample)
                thumbnails += [] if small is None else [small]
                if recipe.skip_bad or not findings.problems:
                    writer.append(packed)
        if not recipe.skip_bad or not kept:
            findings.raise_problems(can_skip=bool(kept))
        entries = writer.entries
        if not any(entry.class_pixels.any() for entry in entries):
            raise CrrnError(f"{source.root}: no pixel has a class. Check the labels, and any --void or ignore.")
        digests = [entry.digest for entry in entries]
        if earlier:
            earlier.check_photos(made_from, digests)
        groups = None if recipe.benchmark else find_groups(kept, digests, thumbnails, earlier.keys if earlier else {})
        is_drawn = assign_splits(entries, kept, groups, recipe, findings)
        encoding = annotations.encoding and annotations.encoding.renamed({n: classes.names[i] for n, i in ids.items()})
        provenance = Provenance(made_from, recipe.benchmark, recipe.citation, bool(splits_from), encoding)
        writer.finish(recipe.name, classes, sizing, intensity, provenance)
    _review(entries, classes, splits_from, is_drawn, recipe, findings)
    return replace(
        recipe, size=recipe.size if sizing.mode == "tiles" else list(sizing.size), value_range=intensity.range
    )


def _review(
    entries: list[Entry], classes: ClassTable, splits_from: str, is_drawn: bool, recipe: Recipe, findings: Findings
) -> None:
    """What a user should know of the dataset as a whole."""
    notes = findings.notes
    if splits_from:
        notes.append(f"The splits come from {splits_from}.")
    if is_drawn and is_ranked(recipe):
        notes.append("The splits come from a seeded hash of the names.")
    elif len(entries) == 1:
        notes.append("There is one image, so none is held out.")
    elif is_drawn:
        share = f"about {recipe.test_share:.0%}" if recipe.test_share else "none"
        notes.append(f"{'The rest' if splits_from else 'The splits'} come from a hash of each photo: {share} is test.")
    if is_drawn and (groups := len({entry.group for entry in entries})) < len(entries) and not recipe.benchmark:
        notes.append(f"The {len(entries):,} images form {groups:,} groups, each of which stays on one side.")
    pixels = np.array([entry.class_pixels for entry in entries])
    if np.count_nonzero(pixels.sum(0)) == 1:
        notes.append("Warning: only one class has pixels, so a model would have nothing to tell apart.")
    trained = pixels[[entry.split == "train" for entry in entries]].sum(0)
    if unseen := [name.split(",")[0] for name, count in zip(classes.names, trained, strict=True) if not count]:
        notes.append(f"Warning: no training image has {examples(unseen, 12)}, so that cannot be learned.")
    if recipe.image_count and len(entries) != recipe.image_count:
        notes.append(f"{len(entries):,} images, where the full set has {recipe.image_count:,}: scores will differ.")


def _training_maps(
    samples: list[Sample], ids: Mapping[str, int], intensity: Intensity, recipe: Recipe
) -> Iterator[np.ndarray]:
    """A sample of the labels, without those of photos that are given as held out, or that their hash holds out."""
    samples = [sample for sample in samples if sample.split in (None, "train")]
    for sample in samples[:: math.ceil(len(samples) / SAMPLE) or 1]:
        with suppress(CrrnError):  # reported when all are read
            _, labels, digest = _read_pair(sample, ids, intensity)
            if sample.split or hash_fraction(digest, 0) >= recipe.test_share:
                yield labels


def _read_pair(sample: Sample, ids: Mapping[str, int], intensity: Intensity) -> tuple[np.ndarray, np.ndarray, int]:
    """The photo, its labels and its digest."""
    raster = read_raster(sample.image)
    rgb = raster.to_rgb(intensity)
    size = (rgb.shape[0], rgb.shape[1])
    labels = sample.paint(size, ids)
    if labels.shape != size and labels.shape[::-1] == size and (turn := read_header(sample.image).orientation) > 4:
        labels = turn_upright(labels, turn)  # drawn by a tool that ignores EXIF
    if labels.shape != size:
        raise CrrnError(
            f"{sample.annotation}: is for an image of {labels.shape[1]}×{labels.shape[0]}, but its photo "
            f"({sample.name}) is {size[1]}×{size[0]}. Save both at one size."
        )
    if (missing := raster.missing(intensity.bands)) is not None:
        labels = np.where(missing, np.uint8(VOID), labels)
    return rgb, np.ascontiguousarray(labels), photo_digest(raster.values)


def _load(
    sample: Sample,
    ids: Mapping[str, int],
    classes: ClassTable,
    sizing: Sizing,
    intensity: Intensity,
    with_thumbnail: bool,
) -> tuple[Packed, np.ndarray | None]:
    rgb, labels, digest = _read_pair(sample, ids, intensity)
    name = f"{sample.name}#{sample.page}" if sample.page else sample.name
    packed = pack(name, rgb, labels, len(classes), sizing.working_size((rgb.shape[0], rgb.shape[1])), digest)
    packed.entry.masks = sample.masks
    return packed, thumbnail(rgb) if with_thumbnail else None
