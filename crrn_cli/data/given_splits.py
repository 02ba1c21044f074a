"""The splits that the data or its recipe gives: folders, lists and patterns of names."""

import re
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from crrn_cli.data.dataset import SPLITS
from crrn_cli.data.findings import Findings, examples
from crrn_cli.data.matching import FileMatcher, split_path
from crrn_cli.data.recipe import Recipe
from crrn_cli.data.sample import Sample
from crrn_cli.data.source import Source
from crrn_cli.data.words import SPLIT_WORDS, compose, split_names
from crrn_cli.errors import CrrnError
from crrn_cli.utils.files import read_lines

Given = list[str | None]  # for each sample


def _split_lists(source: Source, recipe: Recipe) -> dict[str, str]:
    if recipe.test_list:
        wanted = "/" + compose(recipe.test_list).replace("\\", "/")
        if not (lists := [name for name in source.files if f"/{name}".endswith(wanted)]):
            raise CrrnError(f"{source.root}: {recipe.test_list} is missing. Pass the whole of {recipe.name}.")
        return dict.fromkeys(lists, "test")
    stems = {name: source.files[name].stem.lower() for name in source.files if name.lower().endswith(".txt")}
    splits = {name: SPLIT_WORDS[stem] for name, stem in stems.items() if stem in SPLIT_WORDS}
    # Pascal VOC has lists for other tasks too.
    return {name: split for name, split in splits.items() if "/Segmentation/" in f"/{name}"} or splits


def _listed(samples: Sequence[Sample], lists: dict[str, str], source: Source, findings: Findings) -> Given:
    matcher: FileMatcher[str] = FileMatcher()
    for sample in samples:
        aliases = [*(split_path(mask)[1] for mask, _ in sample.masks), *filter(None, [sample.id])]
        matcher.add(sample.name, sample.name, aliases)
    splits: dict[str, str] = {}
    for name, split in sorted(lists.items(), key=lambda entry: SPLITS.index(entry[1])):  # held out wins
        if not (lines := read_lines(source.files[name])):
            findings.notes.append(f"Warning: {name} is empty, so it gives no split.")
        for line in lines:
            # A line may go on to name the mask, and names may hold spaces.
            first_image = re.match(r"(.*?\.[a-zA-Z]{3,4})[\"']?[\s,;]", line)
            spellings = [
                *(first_image.groups() if first_image else ()),
                line,
                re.split(r"[\t,;]", line)[0],
                line.split()[0],
            ]
            photos = next(filter(None, (matcher.find(each.strip("\"' "), name) for each in spellings)), [])
            splits |= dict.fromkeys(photos, split)
            if not photos:
                findings.left_out[f"listed in {name}, but not found with labels"].append(line)
    return [splits.get(sample.name) for sample in samples]


def _by_folder(samples: Sequence[Sample]) -> tuple[Given, list[str]]:
    """The deepest folder that names a split decides. Also gives those folders' names."""
    folders = [sample.name.split("/")[:-1] for sample in samples]
    splits = split_names({folder for each in folders for folder in each})
    deciding = [next((folder for folder in reversed(each) if folder in splits), "") for each in folders]
    return [splits.get(folder) for folder in deciding], sorted(set(deciding) - {""})


def _is_named(name: str, pattern: str) -> bool:
    """By any ending of the path, with or without the suffix."""
    folders, stem, suffix = split_path(name)
    first, is_range, last = (pattern := compose(pattern).replace("\\", "/")).partition("..")
    endings = ["/".join([*folders[start:], stem]) for start in range(len(folders) + 1)]
    if is_range:
        return any(first <= ending <= last for ending in endings if ending.count("/") == first.count("/"))
    endings = endings if "/" in pattern else endings[-1:]
    return any(fnmatchcase(ending + end, pattern) for ending in endings for end in ("", suffix))


def _by_name(samples: Sequence[Sample], recipe: Recipe) -> Given:
    held: set[str] = set()
    for pattern in recipe.test_names:
        named = {sample.name for sample in samples if _is_named(sample.name, pattern)}
        if not named and not recipe.benchmark:  # a benchmark may be prepared in part
            shown = examples([sample.name for sample in samples])
            raise CrrnError(f"The recipe's test_names has {pattern}, which matches no image. They are: {shown}.")
        held |= named
    return ["test" if sample.name in held else "train" for sample in samples]


def with_given_splits(
    samples: list[Sample], origin: str, source: Source, recipe: Recipe, findings: Findings
) -> tuple[list[Sample], str]:
    """The samples, and in words where their splits came from. `origin` is that for the splits that they have."""
    given: Given = [None] * len(samples)
    origins = []
    if recipe.test_names:
        given, origins = _by_name(samples, recipe), ["the recipe's test_names"]
    elif not (recipe.folds or recipe.seed is not None):
        lists, (by_folder, folders) = _split_lists(source, recipe), _by_folder(samples)
        listed = _listed(samples, lists, source, findings) if lists else given
        if recipe.test_list and not any(listed):
            raise CrrnError(
                f"{source.root}: {recipe.test_list} names none of the images. Check the recipe's test_list."
            )
        if recipe.benchmark and recipe.test_list:  # the published list holds, whatever a copy calls its folders
            by_folder = given
        ways = {
            examples(list(lists)): listed,
            origin: [s.split for s in samples],
            f"the folders {examples(folders)}": by_folder,
        }
        for name, splits in ways.items():
            origins += [name] if any(new and not old for old, new in zip(given, splits, strict=True)) else []
            given = [old or new for old, new in zip(given, splits, strict=True)]
        if len(set(given)) == 1:  # as in a folder that only happens to be called "test"
            given, origins = given if given[0] == "train" else [None] * len(samples), []
        elif "train" not in given:
            given = [split or "train" for split in given]
    # A correction goes where its photo is, if that is in the dataset already.
    given = [
        None if each.is_correction and split == "train" else split for each, split in zip(samples, given, strict=True)
    ]
    return [replace(sample, split=split) for sample, split in zip(samples, given, strict=True)], " and ".join(origins)
