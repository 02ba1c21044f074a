"""Scoring a run while it trains, keeping its best model, and saying how it went."""

import math
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from crrn_cli.data.dataset import Dataset
from crrn_cli.data.originals import original_photos
from crrn_cli.errors import CrrnError
from crrn_cli.evaluation.evaluate import model_predictor, score
from crrn_cli.evaluation.scores import Scores, count_confusion, percent
from crrn_cli.inference.edges import follow_edges, has_finer_edges
from crrn_cli.inference.labeler import Labeler
from crrn_cli.inference.torch_runtime import TorchRuntime
from crrn_cli.inference.upsample import upsample_argmax
from crrn_cli.training.checkpoint import State
from crrn_cli.training.plan import Plan
from crrn_cli.utils.distributed import Group
from crrn_cli.utils.progress import Reporter

NOISE = 0.1  # the mIoU of one image varies by about this between equally good models
GAIN = 0.01  # of mIoU in a run's second half, from which a longer run is likely to gain too
EDGE_IMAGES, EDGE_GAIN = 16, 0.002  # that are tried, and the mIoU that following their edges must gain

Record = dict[str, Any]


def _rounds(state: State) -> list[Record]:
    return [record for record in state.at.history if record.get("miou") is not None]


def _figures(record: Record) -> str:
    return f"PA {percent(record['pa'])}, CA {percent(record['ca'])}, mIoU {percent(record['miou'])}"


def validate(group: Group, plan: Plan, state: State, dataset: Dataset, reporter: Reporter) -> None:
    """Add the scores to the last record, and put the weights aside if they are the best so far."""
    indices = dataset.indices("val")
    indices = indices[np.argsort(dataset.digests[indices])][: plan.validation.images]
    if not dataset.class_pixels[indices].any():
        return
    group.broadcast_buffers(state.network)
    predict = model_predictor(Labeler(TorchRuntime(state.network, state.card)), dataset)
    result = score(dataset, indices[group.rank :: group.size], predict, state.trained_on)
    summary = replace(result.scores, confusion=group.all_reduce_sum(result.scores.confusion)).summary()
    seen = int(group.all_reduce_sum(np.array([result.seen]))[0])
    lowest, weakest = min((each["iou"], id_) for id_, each in enumerate(summary["classes"]) if each["pixels"])
    record: Record = state.at.history[-1]
    record |= {key: summary[key] for key in ("pa", "ca", "miou", "pixels")}
    record |= {"images": len(indices), "seen": seen, "weakest": weakest, "weakest_iou": lowest}
    reporter.note(f"Validation at step {state.at.step:,}, on {len(indices)} images: {_figures(record)}")
    if plan.validation.keep_best and not seen and record is max(_rounds(state), key=lambda each: each["miou"]):
        frozen = {name for name, weight in state.network.named_parameters() if not weight.requires_grad}
        weights = state.network.state_dict()
        state.set_extra("best", {name: weights[name].to("cpu", copy=True) for name in weights.keys() - frozen})


def keep_best(state: State) -> Record:
    """Go back to an earlier model if it beat the last by more than noise. Returns the kept model's record."""
    if not (rounds := _rounds(state)):
        return {}
    best, last = max(rounds, key=lambda each: each["miou"]), rounds[-1]
    if not state.extra("best") or best["miou"] - last["miou"] <= NOISE / math.sqrt(last["images"]):
        return last
    state.network.load_state_dict(state.extra("best"), strict=False)
    return best


def edge_images(dataset: Dataset) -> list[int]:
    """Large validation photos, if their folder is still there. An archive would take too long to unpack."""
    if not dataset.origin or not (dataset.path.resolve().parent / dataset.origin).is_dir():
        return []
    indices = dataset.indices("val")
    indices = indices[np.argsort(dataset.digests[indices])].tolist()
    return [at for at in indices if has_finer_edges(tuple(dataset.sizes[at]), dataset.sizing)][:EDGE_IMAGES]


def choose_edges(state: State, dataset: Dataset, reporter: Reporter) -> None:
    """Let the model follow the edges of large photos, if that scores higher."""
    if not (indices := edge_images(dataset)):
        return
    labeler, classes = Labeler(TorchRuntime(state.network, state.card)), len(dataset.classes)
    confusions = np.zeros((2, classes, classes + 1), np.int64)
    with suppress(CrrnError), original_photos(dataset, "") as original:  # they may have changed since
        for index in indices:
            rgb, labels = original(index).to_rgb(dataset.intensity), dataset.labels(index)
            logits = labeler.logits(rgb)
            maps = upsample_argmax(logits, labels.shape), follow_edges(logits, rgb)
            confusions += [count_confusion(labels, ids, classes) for ids in maps]
        plain, guided = (
            Scores(dataset.classes.names, each, len(indices)).summary()["miou"] or 0 for each in confusions
        )
        if guided - plain >= EDGE_GAIN:
            state.card = replace(state.card, edges=True)
            reporter.note(
                f"The model will follow the edges of large photos: on {len(indices)} validation images, "
                f"that adds {100 * (guided - plain):.1f} to mIoU."
            )


def verdict(plan: Plan, state: State, kept: Record) -> list[str]:
    if "weakest" not in kept:
        return [] if plan.fold else ["No image was held out for validation, so this run has no scores yet."]
    rounds = _rounds(state)
    lines = [f"On {kept['images']} validation images: {_figures(kept)}."]
    if kept["seen"]:
        lines.append(f"Its start or its teacher has trained on {kept['seen']} of them, so these scores are too high.")
    if kept is not rounds[-1]:
        lines.append(f"The model of step {kept['step']:,} is kept, as the last had mIoU {percent(rounds[-1]['miou'])}.")
    name = state.card.classes.names[kept["weakest"]]
    lines.append(f"The weakest class is {name}, with IoU {percent(kept['weakest_iou'])}.")
    if len(rounds) > 1:
        gain = rounds[-1]["miou"] - rounds[len(rounds) // 2 - 1]["miou"]
        advice = "More time is likely to help" if gain >= GAIN else "More labelled images would help more than time"
        lines.append(f"{advice}: the second half of the run changed mIoU by {100 * gain:+.1f}.")
    else:
        lines.append("More time is likely to help, as this budget allowed only one validation.")
    # A backbone's features are too coarse to add much to thin labels, or to those that need tiles.
    if not (plan.network.backbone or plan.network.fine or plan.sizing.mode == "tiles") and kept["miou"] < 0.95:
        lines.append("--preset accurate is likely to score higher, though it labels more slowly.")
    return lines
