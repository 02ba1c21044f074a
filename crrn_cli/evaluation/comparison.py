"""One or more models, or a folder of masks, scored on the same images."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from crrn_cli.artifacts.card import read_trained_on
from crrn_cli.artifacts.locate import locate_model
from crrn_cli.artifacts.run import Run
from crrn_cli.data.dataset import Dataset, locate_dataset
from crrn_cli.data.originals import original_photos
from crrn_cli.errors import CrrnError, UsageError
from crrn_cli.evaluation.evaluate import Evaluation, Predictor, model_predictor, need_for_originals, score
from crrn_cli.evaluation.masks import mask_predictor
from crrn_cli.evaluation.scores import headline_scores, image_ious, interval, number, resampled
from crrn_cli.evaluation.subject import cautions, choose_split, open_dataset
from crrn_cli.evaluation.tables import Summary, lead
from crrn_cli.inference.labeler import Labeler
from crrn_cli.inference.runtime import device_for, open_card
from crrn_cli.utils.progress import Reporter


@dataclass(frozen=True)
class Entrant:
    summary: Summary
    evaluation: Evaluation
    predict: Predictor
    history: list[dict[str, float]]


@dataclass(frozen=True)
class Comparison:
    title: str
    dataset: Dataset
    indices: np.ndarray
    entrants: list[Entrant]


def _details(result: Evaluation, first: Evaluation | None, names: Sequence[str]) -> Summary:
    """What needs each image's counts: its own scores, the intervals, and the gain over the `first` model."""
    summary, background = result.scores.summary(), result.scores.background
    columns = headline_scores(result.counts) | {"iou": image_ious(result.counts, background)}
    keys = ("pa", "miou", "iou")
    images = [{"name": name} | {key: number(columns[key][at]) for key in keys} for at, name in enumerate(names)]
    draws = headline_scores(resampled(result.counts), background) if len(names) > 1 else {}
    summary |= {"intervals": {key: interval(values) for key, values in draws.items()}, "per_image": images}
    if first:  # on the same draws, so that how hard the images are cancels out
        key = lead(summary)
        gains = draws[key] - headline_scores(resampled(first.counts), background)[key] if draws else np.empty(0)
        summary["gain"] = {"of": key, "value": summary[key] - first.scores.summary()[key], "interval": interval(gains)}
    return summary


def compare(
    models: Sequence[str | Path],
    data: str | Path | None,
    split: str | None,
    masks: Path | None,
    device: str,
    prediction: dict[str, Any],
    resources: ExitStack,
    reporter: Reporter,
) -> Comparison:
    """With `masks`, a model only gives their classes. `resources` keeps the dataset open for the result's sake."""
    if masks and models[1:]:
        raise UsageError("--masks takes one model at most, whose classes the masks hold.")
    paths = list(map(locate_model, models))
    cards = list(map(open_card, paths))
    dataset = open_dataset(data, paths[0], cards[0]) if paths else Dataset(locate_dataset(data))
    resources.callback(dataset.close)
    split = choose_split(dataset, split)
    indices = dataset.indices(split)
    title = f"{masks or ', '.join(map(str, models))} on {dataset.path}, {split} split"
    reporter.note(f"Scoring {title}")
    originals = cache(lambda need: resources.enter_context(original_photos(dataset, need)))
    entrants: list[Entrant] = []
    for name, path, card in zip(models, paths, cards, strict=True) if paths else [("", None, None)]:
        notes = cautions(path, card, dataset) if path and card else []
        if path and not masks:
            labeler = Labeler(path, device=device_for(device, path, len(indices)), threads=1, **prediction)
            need = need_for_originals(labeler, dataset, indices)
            original = originals(need) if need else None
            if not need and any(labeler.follows_edges(tuple(size)) for size in dataset.sizes[indices].tolist()):
                try:
                    original = originals("The model follows the edges of large photos")
                except CrrnError:
                    notes.append(
                        "The original photos are gone, so borders were not moved onto their edges as in label."
                    )
            predict = model_predictor(labeler, dataset, original)
        else:
            predict = mask_predictor(
                masks or Path(), card.classes if card else dataset.classes, dataset, indices, reporter
            )
        result = score(
            dataset, indices, predict, read_trained_on(path) if path and path.suffix != ".onnx" else None, reporter
        )
        summary = _details(result, entrants[0].evaluation if entrants else None, [dataset.names[at] for at in indices])
        warnings = result.warnings + notes
        summary |= {"model": str(masks or name), "split": split, "seen_in_training": result.seen, "warnings": warnings}
        entrants.append(Entrant(summary, result, predict, Run(path.parent).history() if path else []))
    return Comparison(title, dataset, indices, entrants)
