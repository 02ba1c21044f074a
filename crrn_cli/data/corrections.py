"""LabelMe files that join a dataset of another format: those that `crrn label` wrote, or on request all."""

from dataclasses import replace

from crrn_cli.artifacts.stamps import ORIGIN_KEY
from crrn_cli.classes import stands_for_nothing
from crrn_cli.data.findings import OUTSIDE, Findings
from crrn_cli.data.formats.labelme import read_drawings
from crrn_cli.data.formats.outlines import collect
from crrn_cli.data.formats.tables import ClassEntry
from crrn_cli.data.recipe import Recipe
from crrn_cli.data.sample import Annotations
from crrn_cli.data.source import Source

TAIL = 1000  # bytes: LabelMe writes the keys that it does not know last


def find_corrections(source: Source) -> list[str]:
    def is_ours(name: str) -> bool:
        with source.files[name].open("rb") as file:
            file.seek(max(0, file.seek(0, 2) - TAIL))
            return f'"{ORIGIN_KEY}":'.encode() in file.read()

    return list(filter(is_ours, source.documents(".json")))


def without_corrections(source: Source, corrections: list[str]) -> Source:
    """Nor the photos beside them, unless other labels may need those."""
    stems = {name.removesuffix(".json") for name in corrections}
    beside = [name for name in source.photos if name.rpartition(".")[0] in stems and "polygons" in name.split("/")[:-1]]
    return source.without({*corrections, *beside})


def with_corrections(
    annotations: Annotations, documents: list[str], source: Source, recipe: Recipe, findings: Findings
) -> Annotations:
    drawings, photos = read_drawings(source, documents, findings)
    # What no outline covers is the dataset's background, or void if it has none.
    background = next(filter(stands_for_nothing, annotations.names), None)
    drawings = [
        each if each.background else replace(each, background=background, covers_all=not background)
        for each in drawings
    ]
    known = [ClassEntry(name) for name in annotations.names]
    added = collect(drawings, known, source, replace(recipe, names=[]), findings)
    findings.left_out[OUTSIDE] = [name for name in findings.left_out[OUTSIDE] if name not in photos]
    if drawings:
        findings.notes.append(f"{len(drawings):,} LabelMe files join the other labels.")
    return replace(
        annotations,
        samples=[*annotations.samples, *(replace(sample, is_correction=True) for sample in added.samples)],
        names=list(dict.fromkeys([*annotations.names, *added.names])),
        unannotated=[name for name in annotations.unannotated if name not in photos],
        frequency=annotations.frequency + added.frequency,
    )
