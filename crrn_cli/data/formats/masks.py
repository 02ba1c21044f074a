"""Photos beside mask images: plain folders, Pascal VOC, CVAT's exports, CamVid and ADE20K."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np

from crrn_cli.classes import VOID, parse_colour
from crrn_cli.data.formats.census import Census, as_colours, count_values, runs
from crrn_cli.data.formats.meaning import Meaning, decide_meaning
from crrn_cli.data.formats.pairing import pair_files
from crrn_cli.data.formats.tables import Declared, find_table
from crrn_cli.data.recipe import Recipe
from crrn_cli.data.sample import Annotations, Findings, Sample
from crrn_cli.data.source import Source
from crrn_cli.errors import CrrnError
from crrn_cli.images import Size, read_mask, unpack_colours


def _paint(path: Path, meaning: Meaning, size: Size, ids: Mapping[str, int]) -> np.ndarray:
    mask = read_mask(path)
    values, lengths = runs(mask.values)
    distinct, which = np.unique(values, return_inverse=True)
    distinct = as_colours(distinct, mask) if meaning.by_colour else distinct
    if meaning.snap:
        known = np.array(list(meaning.names))
        seen, wanted = unpack_colours(distinct).astype(np.float32), unpack_colours(known).astype(np.float32)
        distinct = known[((wanted**2).sum(1) - 2 * seen @ wanted.T).argmin(1)]
    names = (meaning.names.get(value) for value in distinct.tolist())
    lookup = np.array([VOID if name is None else ids.get(name, VOID) for name in names], np.uint8)
    return np.repeat(lookup[which], lengths).reshape(mask.values.shape)


def read_masks(source: Source, recipe: Recipe, findings: Findings) -> Annotations:
    census, pairs = Census(), []
    for pair, count in findings.survey(
        "Checking masks", lambda pair: count_values(read_mask(pair[1])), pair_files(source, findings)
    ):
        census.add(pair[1], count)
        pairs.append(pair)
    if not pairs:
        return Annotations([], [])
    if recipe.mask_colours and (census.in_colour or not recipe.names):
        table = [Declared(name, colour=parse_colour(colour)) for name, colour in recipe.mask_colours.items()]
        if not census.in_colour and recipe.benchmark:
            raise CrrnError(f"{pairs[0][1]}: these masks hold merged ids. All classes need the original colour masks.")
    elif recipe.names:
        table = [Declared(name) for name in recipe.names]
    else:
        path, table = find_table(source)
        findings.notes += [f"Classes come from {source.name(path)}."] if path else []
    meaning = decide_meaning(census, table, recipe, findings)
    samples = [
        Sample(source.name(image), image, mask, partial(_paint, mask, meaning), None, mask in source.model_masks)
        for image, mask in pairs
    ]
    return Annotations(samples, [name for name in dict.fromkeys(meaning.names.values()) if name], meaning.colours)
