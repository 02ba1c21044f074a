"""The teacher: a small head on DINOv2's features, which labels every patch of every photo.

It learns from partial labels: for each patch, the classes that it may be. Those come from SIFT Flow's labels, from the
masks of people, from a detector's boxes, and from how unlike SIFT Flow a patch is.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.builtin.features import CELLS
from benchmarks.builtin.measures import KNOWN, UNDECIDED
from benchmarks.builtin.photos import PERSON, SCENE, SIDE, UNLABELLED, Photos
from crrn_cli.classes import VOID
from crrn_cli.images import resize_photo
from crrn_cli.inference.edges import guided_filter
from crrn_cli.model.layers import resize

THINGS = ("person", *KNOWN)
POSSIBLE, LIKELY, SURE = 0.4, 0.8, 0.95  # the detector's scores
CORE = 0.6  # of a box's sides: the part that is taken for the thing itself
BANK, NEIGHBOURS = 20_000, 3
FAMILIAR, STRANGE = 0.62, 0.7  # cosine distances to the nearest patches of SIFT Flow
STEPS, BATCH, HIDDEN = 2500, 1024, 512
NO_SKY = 0.65  # in a photo of this median distance, what the head calls sky is a plain wall or a blur
TARGET_SIDE, SNAPPING_ROUNDS = 64, 3  # of the guided filter
TRUST = 0.7  # in people's labels, where there are any, beside the teacher's

# The detector calls any strange animal a bird or a cow, so ImageNet's class must agree.
BIRDS = ((1503061, 1622779), (1795545, 1860187), (2002556, 2058221))
CATTLE = ((2402425, 2408429),)


def strangeness(features: Tensor, scenes: Tensor) -> Tensor:
    """For each patch, its distance to the nearest patches of those scenes."""
    scenes = scenes.flatten(0, 2)
    bank = functional.normalize(scenes[torch.randperm(len(scenes))[:BANK]].float())
    parts = (functional.normalize(part.float()) @ bank.T for part in features.flatten(0, 2).split(1024))
    return torch.cat([1 - part.topk(NEIGHBOURS).values.mean(1) for part in parts]).view(features.shape[:3])


def _inside(box: np.void, share: float, margin: float = 0) -> np.ndarray:
    centres = (np.arange(CELLS) + 0.5) / CELLS
    across, down = np.abs(centres - box["centre"][:, None]) <= share * box["extent"][:, None] / 2 + margin / CELLS
    return np.outer(down, across)


def _class_of(box: np.void, photo: str) -> str:
    """One of `THINGS` or `UNDECIDED`, or else other."""
    name, synset = str(box["name"]), int(photo[1:9]) if photo.startswith("n") else None
    if synset and name != "person":
        for animal, spans in (("bird", BIRDS), ("cow", CATTLE)):
            is_there = any(first <= synset <= last for first, last in spans)
            if is_there and name in ("bird", "cow", "horse", "sheep", "elephant", "bear", "dog", "cat", "giraffe"):
                return animal
        if name in ("bird", "cow"):
            return "other"
    return name if name in (*THINGS, *UNDECIDED) else "other"


def candidates_from_boxes(boxes: np.ndarray, strange: np.ndarray, photo: str, names: Sequence[str]) -> np.ndarray:
    """bool (CELLS, CELLS, classes)"""
    one_hot = dict(zip(names, np.eye(len(names), dtype=bool), strict=True))
    allowed = np.tile(~np.isin(names, THINGS), (CELLS, CELLS, 1))
    allowed[strange < FAMILIAR] &= ~one_hot["other"]
    allowed[strange > STRANGE] = one_hot["other"]
    found = [(box, _class_of(box, photo)) for box in boxes[boxes["score"] >= POSSIBLE]]
    for box, name in found:
        allowed[_inside(box, 1, 0.3)] |= one_hot.get(name, True)
    for box, name in sorted(found, key=lambda each: -each[0]["extent"].prod()):  # smaller things lie on top
        if name in one_hot and box["score"] >= (SURE if name in ("person", "other") else LIKELY):
            is_worn = box["name"] in ("tie", "backpack", "handbag")
            allowed[_inside(box, CORE)] = one_hot[name] | one_hot["person"] & is_worn
    return allowed


def candidates(photos: Photos, boxes: np.ndarray, strange: np.ndarray, names: Sequence[str]) -> np.ndarray:
    """bool (photos, CELLS, CELLS, classes). `boxes` and `strange` are for the unlabelled photos."""
    cell, person = SIDE // CELLS, names.index("person")
    centres = photos.labels[:, cell // 2 :: cell, cell // 2 :: cell, None]
    allowed = (centres == np.arange(len(names))) | (centres == VOID)
    allowed[photos.kinds == SCENE, ..., names.index("other")] &= (centres == VOID)[photos.kinds == SCENE, ..., 0]
    # Only one person of each photo has a mask, but what lies right beside it is seldom another.
    for index in np.flatnonzero(photos.kinds == PERSON):
        is_person = torch.from_numpy(centres[index, ..., 0] == person)
        beside = functional.max_pool2d(is_person[None].float(), 3, 1, 1)[0].bool() & ~is_person
        allowed[index, beside.numpy(), person] = False
    for index, *evidence in zip(np.flatnonzero(photos.kinds == UNLABELLED), boxes, strange, strict=True):
        allowed[index] = candidates_from_boxes(*evidence, photos.names[index], names)
    return allowed


def teach(features: Tensor, allowed: Tensor, kinds: Tensor) -> Tensor:
    """Train the head, and return its float16 logits for every patch."""
    flat, allowed = features.flatten(0, 2), allowed.flatten(0, 2)
    classes, choices = allowed.shape[1], allowed.sum(1)
    # Patches are drawn by the root of how common their label is in their kind of photo.
    groups = torch.where(choices == 1, allowed.byte().argmax(1), classes)
    groups += (classes + 1) * kinds.repeat_interleave(CELLS**2)
    chances = (choices < classes) / groups.bincount()[groups] ** 0.35
    head = nn.Sequential(nn.Linear(flat.shape[1], HIDDEN), nn.GELU(), nn.Dropout(0.1), nn.Linear(HIDDEN, classes))
    optimiser = torch.optim.AdamW(head.parameters(), 3e-3, weight_decay=0.1, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 3e-3, STEPS, pct_start=0.1)
    for picks in chances.multinomial(STEPS * BATCH, replacement=True).split(BATCH):
        scores = head(flat[picks].float()).log_softmax(1)
        (-scores.masked_fill(~allowed[picks], -torch.inf).logsumexp(1).mean()).backward()
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
    with torch.no_grad():
        return torch.cat([head.eval()(part.float()).half() for part in features.split(32)])


def soft_targets(logits: Tensor, photos: Photos, strange: Tensor, names: Sequence[str]) -> Tensor:
    """uint8 (photos, TARGET_SIDE, TARGET_SIDE, classes): probabilities from 0 to 255."""
    sky, other, person = map(names.index, ("sky", "other", "person"))
    doubt = torch.full((len(logits),), -torch.inf)
    doubt[photos.kinds == UNLABELLED] = 80 * (strange.flatten(1).median(1).values - NO_SKY)
    logits = logits - torch.from_numpy(np.isin(names, THINGS)).half()  # drawn often, they swell past their outlines
    targets, cell = [], SIDE // TARGET_SIDE
    for kind, rgb, labels, scores, lead in zip(photos.kinds, photos.pixels, photos.labels, logits, doubt, strict=True):
        scores, known = scores.float(), torch.from_numpy(labels[cell // 2 :: cell, cell // 2 :: cell])
        scores[..., other] = scores[..., other].logaddexp(scores[..., sky] + lead)
        scores = resize(scores[None].permute(0, 3, 1, 2), known.shape)[0].permute(1, 2, 0)
        if kind == PERSON:  # the mask knows the outline better than the patches do
            beside = functional.max_pool2d((known == person)[None].float(), 9, 1, 4)[0] * (known == VOID)
            scores[..., [person, other]] -= beside[..., None] * torch.tensor([10, 4])
        taught = scores.softmax(2)
        for _ in range(0 if kind == SCENE else SNAPPING_ROUNDS):
            planes = taught.permute(2, 0, 1).contiguous().numpy()
            is_found = planes.max((1, 2)) > 0.3
            planes[is_found] = guided_filter(planes[is_found], resize_photo(rgb, known.shape))[0].clip(0)
            taught = functional.normalize(torch.from_numpy(planes).permute(1, 2, 0) ** 1.2, 1, 2)
        one_hot = (known[..., None] == torch.arange(len(names))).float()
        targets.append((255 * taught.lerp(one_hot, TRUST * (known != VOID)[..., None])).round().byte())
    return torch.stack(targets)
