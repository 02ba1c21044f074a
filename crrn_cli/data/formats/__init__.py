"""One reader for each annotation format, and the choice between them."""

from collections.abc import Callable
from pathlib import Path

from crrn_cli.data.formats.coco import read_coco
from crrn_cli.data.formats.labelme import read_labelme
from crrn_cli.data.formats.labelme_xml import read_labelme_xml
from crrn_cli.data.formats.masks import read_masks
from crrn_cli.data.formats.matrices import read_matrices
from crrn_cli.data.formats.pairing import pair_files
from crrn_cli.data.recipe import Recipe
from crrn_cli.data.sample import Annotations, Findings
from crrn_cli.data.source import Source
from crrn_cli.errors import CrrnError
from crrn_cli.utils.files import read_document

READERS: dict[str, Callable[[Source, Recipe, Findings], Annotations]] = {
    "masks": read_masks,
    "labelme": read_labelme,
    "labelme-xml": read_labelme_xml,
    "coco": read_coco,
    "matrices": read_matrices,
}


def _any_holds(paths: list[Path], *words: bytes) -> bool:
    # Without null bytes, UTF-16 reads like UTF-8.
    contents = (read_document(path).replace(b"\0", b"") for path in paths)
    return any(all(word in content for word in words) for content in contents)


def detect_format(source: Source) -> str:
    documents = source.with_suffix(".json")
    largest = sorted(documents, key=lambda path: path.stat().st_size)[-20:]
    signs = {
        "labelme": _any_holds(documents, b'"shapes"'),
        "labelme-xml": _any_holds(source.with_suffix(".xml"), b"<polygon", b"<pt"),
        "coco": _any_holds(largest, b'"annotations"', b'"categories"', b'"images"'),
    }
    found = [name for name, sign in signs.items() if sign]
    findings = Findings()
    masks = {mask for _, mask in pair_files(source, findings)}
    if masks - source.model_masks or ((masks or findings.problems) and not found):
        found.append("masks")
    if len(found) > 1:
        options = " or ".join(f"--format {name}" for name in found)
        raise CrrnError(f"{source.root}: holds annotations of more than one kind. Choose with {options}.")
    if not found:
        unread = findings.left_out_examples()
        raise CrrnError(
            f"{source.root}: no photos with annotations found. crrn reads masks (such as images/a.jpg with "
            f"masks/a.png), LabelMe files and COCO files; docs/your-data.md shows each layout.{unread}"
        )
    return found[0]
