"""nnU-Net's raw layout in two dimensions: imagesTr/CASE_0000.png, labelsTr/CASE.png and dataset.json."""

from dataclasses import replace

from crrn_cli.data.findings import OUTSIDE, Findings
from crrn_cli.data.formats.masks import read_masks
from crrn_cli.data.patterns import Pattern, escape
from crrn_cli.data.question import Options
from crrn_cli.data.recipe import Recipe
from crrn_cli.data.sample import Annotations
from crrn_cli.data.source import Source
from crrn_cli.errors import CrrnError
from crrn_cli.images import Channels, channel_files


def detect_nnunet(source: Source) -> list[Options]:
    tops = {escape(match.texts[0]) for match in Pattern("**/imagesTr/*_0000.*").select(source.images).values()}
    return [
        {"images": [top + "images{split}/{id}_0000.*"], "masks": [top + "labels{split}/{id}.*"]} for top in sorted(tops)
    ]


def read_nnunet(source: Source, recipe: Recipe, findings: Findings) -> Annotations:
    """Further channels lie in CASE_0001 and so on."""
    annotations = read_masks(source, recipe, findings)
    count = 0
    while any(name in source.files for s in annotations.samples for name in channel_files(s.name, count + 1)[count:]):
        count += 1
    if count < 2:
        return annotations
    samples = []
    for sample in annotations.samples:
        names = channel_files(sample.name, count)
        if sample.page:
            raise CrrnError(f"{source.files[sample.name]}: is a stack. With a file for each channel, save 2-D images.")
        if missing := [name for name in names if name not in source.files]:
            findings.problems.append(f"{source.files[sample.name]}: its channel {missing[0]} is missing. Add it.")
        else:
            samples.append(replace(sample, image=Channels(tuple(source.files[name] for name in names))))
    used = {name for sample in annotations.samples for name in channel_files(sample.name, count)}
    findings.left_out[OUTSIDE] = [name for name in findings.left_out[OUTSIDE] if name not in used]
    return replace(annotations, samples=samples, unannotated=[], files_per_image=count)
