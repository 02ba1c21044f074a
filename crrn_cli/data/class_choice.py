"""From the names in the annotations to a dataset's classes."""

from collections import defaultdict

from crrn_cli.classes import ClassTable, name_key, parse_colour
from crrn_cli.data.findings import Findings, examples
from crrn_cli.data.recipe import Recipe
from crrn_cli.data.sample import Annotations
from crrn_cli.errors import CrrnError


def _one_spelling(renamed: dict[str, str], annotations: Annotations, findings: Findings) -> dict[str, str]:
    """`sky` and `Sky` are one class, spelled as it is most often."""
    spellings: dict[str, dict[str, int]] = defaultdict(dict)
    for old, new in renamed.items():
        spellings[name_key(new)][new] = annotations.frequency[old]
    usual = {key: max(found, key=lambda name: (found[name], name.islower())) for key, found in spellings.items()}
    if merged := [" and ".join(found) for found in spellings.values() if len(found) > 1]:
        findings.notes.append(f"Taken as one class: {'; '.join(merged[:8])}.")
    return {old: usual[name_key(new)] for old, new in renamed.items()}


def choose_classes(annotations: Annotations, recipe: Recipe, findings: Findings) -> tuple[ClassTable, dict[str, int]]:
    """The final table, and the id in it of each of the source's names."""
    known = examples(annotations.names, 40)
    if unknown := [name for name in recipe.ignore if name not in (*annotations.names, *recipe.rename.values())]:
        raise CrrnError(f"The recipe ignores {unknown[0]}, but the classes are: {known}.")
    # A benchmark's recipe covers several layouts, each with its own names.
    unknown = [old for old, new in recipe.rename.items() if old != new and old not in annotations.names]
    if unknown and not recipe.benchmark:
        raise CrrnError(f"The recipe renames {unknown[0]}, but the classes are: {known}.")
    renamed = {name: recipe.rename.get(name, name) for name in annotations.names if name not in recipe.ignore}
    renamed = renamed if recipe.classes else _one_spelling(renamed, annotations, findings)
    names = recipe.classes or [name for name in dict.fromkeys(renamed.values()) if name not in recipe.ignore]
    if recipe.most_common:
        names = sorted(names, key=lambda name: (-annotations.frequency[name], name))[: recipe.most_common]
    if not names or not all(names) or len(set(names)) < len(names):
        raise CrrnError(f"{recipe.name}: no class is left, or a name is empty or repeated. Check the class names.")
    colours = {new: annotations.colours[old] for old, new in renamed.items() if old in annotations.colours}
    colours = ({} if recipe.classes else colours) | {name: parse_colour(c) for name, c in recipe.colours.items()}
    table = ClassTable.from_names(names, colours)
    ids = {old: names.index(new) for old, new in renamed.items() if new in names}
    return table, ids | {written: ids[name] for written, name in annotations.spellings.items() if name in ids}
