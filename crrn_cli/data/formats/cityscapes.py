"""Cityscapes (Cordts et al., 2016): 34 label ids, of which 19 are scored."""

from crrn_cli.data.findings import Findings
from crrn_cli.data.formats.masks import read_masks
from crrn_cli.data.formats.tables import ClassEntry, find_tables
from crrn_cli.data.mask_files import read_mask
from crrn_cli.data.patterns import Pattern
from crrn_cli.data.question import Options
from crrn_cli.data.recipe import Recipe
from crrn_cli.data.sample import Annotations
from crrn_cli.data.source import Source
from crrn_cli.errors import CrrnError

LABEL_IDS = 34
CLASSES = {  # by label id, in the order of their train ids
    7: ("road", (128, 64, 128)), 8: ("sidewalk", (244, 35, 232)), 11: ("building", (70, 70, 70)),
    12: ("wall", (102, 102, 156)), 13: ("fence", (190, 153, 153)), 17: ("pole", (153, 153, 153)),
    19: ("traffic light", (250, 170, 30)), 20: ("traffic sign", (220, 220, 0)), 21: ("vegetation", (107, 142, 35)),
    22: ("terrain", (152, 251, 152)), 23: ("sky", (70, 130, 180)), 24: ("person", (220, 20, 60)),
    25: ("rider", (255, 0, 0)), 26: ("car", (0, 0, 142)), 27: ("truck", (0, 0, 70)), 28: ("bus", (0, 60, 100)),
    31: ("train", (0, 80, 100)), 32: ("motorcycle", (0, 0, 230)), 33: ("bicycle", (119, 11, 32)),
}  # fmt: skip
ENDINGS = ("gtFine_labelIds", "gtFine_labelTrainIds", "gtCoarse_labelIds", "gtCoarse_labelTrainIds")


def detect_cityscapes(source: Source) -> list[Options]:
    """Other datasets borrow its file names, so the ids must fit too."""
    for ending in ENDINGS:
        masks = f"**/{{id}}_{ending}.png"
        if names := list(Pattern(masks).select(source.images)):
            try:
                highest = max(read_mask(source.files[name]).values.max() for name in names[:: len(names) // 6 + 1])
            except CrrnError:
                highest = min(CLASSES)  # the damage is named when the masks are read
            fits = ("Train" in ending or min(CLASSES) <= highest < LABEL_IDS) and not find_tables(source)
            return [{"images": ["**/{id}_leftImg8bit.*"], "masks": [masks]}] if fits else []
    return []


def read_cityscapes(source: Source, recipe: Recipe, findings: Findings) -> Annotations:
    ids = range(len(CLASSES)) if "trainid" in recipe.masks[0].lower() else CLASSES
    table = [ClassEntry(name, id_, colour) for id_, (name, colour) in zip(ids, CLASSES.values(), strict=True)]
    table += [ClassEntry("void", id_) for id_ in range(LABEL_IDS) if id_ not in ids and ids is CLASSES]
    return read_masks(source, recipe, findings, {"": table})
