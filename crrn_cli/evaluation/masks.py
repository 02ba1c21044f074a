"""Another tool's masks, or a dataset's own, as predictions to score."""

import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np

from crrn_cli.artifacts.stamps import read_stamp
from crrn_cli.classes import VOID, ClassTable
from crrn_cli.data.dataset import Dataset, split_page
from crrn_cli.data.encoding import Encoding, MaskName
from crrn_cli.data.findings import examples
from crrn_cli.data.mask_files import MATRIX_SUFFIXES, WHITE, Mask, read_masks_of
from crrn_cli.data.matching import FileMatcher, split_path
from crrn_cli.data.words import MASK_WORD, words
from crrn_cli.errors import CrrnError
from crrn_cli.evaluation.evaluate import Predictor, class_lookup
from crrn_cli.images import ImageFile, is_image, list_pages, pack_colours, page_stem
from crrn_cli.utils.files import walk
from crrn_cli.utils.progress import SILENT, Reporter

AFFIX = rf"{MASK_WORD.pattern}|pred(?:iction|icted)?s?"
AFFIXES = re.compile(rf"(?:[-_. ](?:{AFFIX}|l|m))+$|(?<=\d)(?:{AFFIX})$|^(?:{AFFIX})[-_. ]?", re.IGNORECASE)
SAMPLES = 50  # masks that decide how all are coded

Found = list[tuple[list[ImageFile], str | None]]  # an image's masks, each with the class that it alone marks


def _files_of(name: str, sources: list[MaskName], matchers: list[FileMatcher[Path]]) -> list[tuple[Path, str | None]]:
    """The masks that the image was prepared from, if they are there, and otherwise the one that is named after it."""

    def find(written: str) -> list[Path]:
        return next(filter(None, (matcher.find(written) for matcher in matchers)), [])

    own = [(path, marked) for mask, marked in sources for path in find(mask) if path.name == Path(mask).name]
    if own and len(own) == len(sources):
        return own
    photo, page = split_page(name)
    folders, stem, _ = split_path(photo.removesuffix(".json"))
    stems = [page_stem(stem, page), stem] if page else [stem]
    paths = next(filter(None, (find("/".join([*folders, each])) for each in stems)), [])
    if len(paths) != 1:
        raise CrrnError(f"{Path(name).name} has {len(paths)}")
    return [(paths[0], None)]


def _find_masks(folder: Path, dataset: Dataset, indices: np.ndarray) -> dict[int, Found]:
    # Files that are named like masks come first, as the folder may hold the photos too.
    matchers: list[FileMatcher[Path]] = [FileMatcher(), FileMatcher()]
    for path in walk(folder):
        if is_image(path) or path.suffix in MATRIX_SUFFIXES:
            name, bare = path.relative_to(folder).as_posix(), AFFIXES.sub("", path.stem)
            is_named = bare != path.stem or any(map(MASK_WORD.fullmatch, words(name.rpartition("/")[0])))
            matchers[not is_named].add(path, name, [bare, path.stem.removesuffix("_mask")])
    sources, pages_of, problems = dataset.mask_names(), cache(list_pages), []
    masks: dict[int, Found] = {}
    for index in indices.tolist():
        try:
            files, page = _files_of(dataset.names[index], sources[index], matchers), split_page(dataset.names[index])[1]
        except CrrnError as error:
            problems.append(str(error))
            continue
        masks[index] = []
        for path, marked in files:
            pages = pages_of(path)
            if 1 < len(pages) < page:
                raise CrrnError(f"{path}: has no page {page}.")
            masks[index].append(([pages[page - 1]] if page and pages[1:] else [*pages], marked))
    if problems:
        raise CrrnError(f"{folder}: each image needs one mask of its name, but {examples(problems, 10)}.")
    return masks


def _encodings(classes: ClassTable, dataset: Dataset, first: Mask) -> dict[str, Encoding]:
    """The ways in which the masks may be coded."""
    names = [
        dataset.classes.names[id_] if id_ != VOID else None for id_ in class_lookup(classes, dataset)[: len(classes)]
    ]
    colours = pack_colours(np.array(classes.colours)).tolist()
    encodings = {"the classes' ids": Encoding(dict(enumerate(names)))} if not first.is_colour else {}
    if dataset.encoding and (dataset.encoding.by_colour or not first.is_colour):
        encodings["the dataset's own masks"] = dataset.encoding
    if len(names) == 2:
        encodings["black and white"] = Encoding({0: names[0], WHITE: names[1]}, by_colour=True, snaps=first.is_lossy)
    if first.is_colour:
        encodings["the classes' colours"] = Encoding(dict(zip(colours, names, strict=True)), by_colour=True)
    return {name: encoding for name, encoding in encodings.items() if encoding.snaps or not first.is_lossy}


def mask_predictor(
    folder: Path, classes: ClassTable, dataset: Dataset, indices: np.ndarray, reporter: Reporter = SILENT
) -> Predictor:
    """Masks hold ids into `classes`, or its colours, or are coded as the dataset's were. Other values are wrong."""
    masks = _find_masks(folder, dataset, indices)
    ids = {name: id_ for id_, name in enumerate(dataset.classes.names)}

    def read(index: int) -> Sequence[tuple[object, Mask, str | None]]:
        found = [(pages[0], read_masks_of(pages), marked) for pages, marked in masks[index]]
        if found[0][1].values.shape != tuple(dataset.sizes[index]):
            height, width = dataset.sizes[index]
            raise CrrnError(f"{found[0][0]}: must be a mask of {width}×{height}, like its labels.")
        return found

    file, first, _ = read(int(indices[0]))[0]
    encodings = _encodings(classes, dataset, first)
    if not encodings:
        raise CrrnError(f"{file}: must be a lossless mask, as JPEG changes the ids. Save masks as PNG.")
    if isinstance(file, Path) and read_stamp(file):
        encodings = dict(list(encodings.items())[:1])
    # The coding that leaves the fewest pixels without a class is meant. Among equals, the labels tell.
    fits = {name: np.zeros(2, np.int64) for name in encodings}
    for index in indices[:: len(indices) // SAMPLES + 1].tolist():
        found, labels = read(index), dataset.labels(index)
        for name, encoding in encodings.items():
            predicted = encoding.merge(found, ids)[labels != VOID]
            fits[name] += np.count_nonzero(predicted != VOID), np.count_nonzero(predicted == labels[labels != VOID])
    best = max(fits, key=lambda name: fits[name].tolist())
    if not fits[best].any():
        raise CrrnError(f"{file}: none of its values or colours is a class's. Save masks as class ids.")
    reporter.note(f"The masks are read as coded like {best}." if "own" in best else f"The masks are read as {best}.")
    return lambda index: encodings[best].merge(read(index), ids)
