"""A label encoding: which class each value in a dataset's masks stands for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from crrn_cli.classes import VOID, format_colour
from crrn_cli.data.mask_files import Mask, runs, stack_binary
from crrn_cli.errors import CrrnError
from crrn_cli.images import unpack_colours

# A mask file's name in the source and, if it is the binary mask of one class, that class
MaskName = tuple[str, str | None]


@dataclass(frozen=True)
class Encoding:
    names: dict[int, str | None]  # by value, in class order; None is void
    by_colour: bool = False
    snaps: bool = False  # other values take the nearest colour's class
    instances: str | None = None  # the class of all other positive values
    unknown: list[int] = field(default_factory=list)  # values that are a fault; the rest are void

    def renamed(self, classes: Mapping[str, str]) -> "Encoding":
        """In a dataset's final classes. Names that it lacks become void."""
        names = {value: classes.get(name or "") for value, name in self.names.items()}
        return Encoding(names, self.by_colour, self.snaps, classes.get(self.instances or ""))

    def values_in(self, mask: Mask, values: np.ndarray) -> np.ndarray:
        return mask.as_colours(values) if self.by_colour else values

    def decode(self, mask: Mask, ids: Mapping[str, int], source: object) -> np.ndarray:
        """uint8 (H, W), given each class's id."""
        values, lengths = runs(mask.values)
        distinct, which = np.unique(values, return_inverse=True)
        distinct = self.values_in(mask, distinct)
        for value in sorted(set(self.unknown).intersection(distinct.tolist()))[:1]:
            if self.by_colour:
                colour = format_colour(tuple(unpack_colours(np.array(value)).tolist()))
                raise CrrnError(f"{source}: the colour {colour} is not in the class table. Add it, as a class or void.")
            raise CrrnError(f"{source}: the id {value} is not in the class table. If it is void, pass --void {value}.")
        if self.snaps:
            known = np.array(list(self.names))
            seen, wanted = unpack_colours(distinct).astype(np.float32), unpack_colours(known).astype(np.float32)
            distinct = known[((wanted**2).sum(1) - 2 * seen @ wanted.T).argmin(1)]
        names = (self.names.get(value, self.instances if value > 0 else None) for value in distinct.tolist())
        lookup = np.array([VOID if name is None else ids.get(name, VOID) for name in names], np.uint8)
        return np.repeat(lookup[which], lengths).reshape(mask.values.shape)

    def merge(self, masks: Sequence[tuple[object, Mask, str | None]], ids: Mapping[str, int]) -> np.ndarray:
        """One photo's labels from all its masks, each with its source and the class that it alone marks, if any."""
        source, first, marked = masks[0]
        for other, mask, _ in masks[1:]:
            if mask.values.shape != first.values.shape:
                raise CrrnError(f"{other}: has another size than {source}, which belongs to the same photo.")
        background = ids.get(self.names.get(0) or "", VOID)
        if marked is not None:
            layers = [mask.marked() for _, mask, _ in masks]
            return stack_binary(layers, [ids.get(name or "", VOID) for _, _, name in masks], background)
        labels = self.decode(first, ids, source)
        for other, mask, _ in masks[1:]:
            layer = self.decode(mask, ids, other)
            np.copyto(labels, layer, where=(layer != background) & ((layer != VOID) | (labels == background)))
        return labels
