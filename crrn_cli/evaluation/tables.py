"""The scores of one model or several, as rows for the terminal, the report and CSV."""

from collections.abc import Sequence
from typing import Any

from crrn_cli.evaluation.scores import percent

Summary = dict[str, Any]  # what `eval --json` prints
CLASS_COLUMNS = {"accuracy": "Accuracy", "precision": "Precision", "iou": "IoU", "dice": "Dice"}
OVERALL = {"pa": "PA", "ca": "CA", "miou": "mIoU", "dice": "mean Dice"}


def headlines(summary: Summary) -> dict[str, str]:
    """The keys of the headline figures with their titles, the most telling first."""
    if summary["background"] is None:
        return OVERALL
    others = [each["name"] for each in summary["classes"] if each["pixels"] and each["name"] != summary["background"]]
    subject = others[0] if len(others) == 1 else "foreground"
    titles = {"iou": "IoU", "dice": "Dice", "precision": "precision", "recall": "recall"}
    return {f"foreground_{key}": f"{subject} {title}" for key, title in titles.items()} | OVERALL


def lead(summary: Summary) -> str:
    """The key of the figure that models are compared by."""
    return "miou" if summary["background"] is None else "foreground_iou"


def span(bounds: Sequence[float] | None, signed: bool = False) -> str:
    return " to ".join(f"{100 * each:{'+' * signed}.1f}" for each in bounds) if bounds else ""


def headline_rows(summaries: Sequence[Summary]) -> list[list[str]]:
    """A row for each figure, with each model's value and its interval."""

    def cell(value: str, bounds: str) -> str:
        return f"{value} ({bounds})" if bounds else value

    titles = headlines(summaries[0])
    rows = [
        [title, *(cell(percent(s[key]), span(s["intervals"].get(key))) for s in summaries)]
        for key, title in titles.items()
    ]
    if gains := [each["gain"] for each in summaries[1:]]:
        cells = (cell(f"{100 * gain['value']:+.1f}", span(gain["interval"], signed=True)) for gain in gains)
        rows.append([f"{titles[lead(summaries[0])]} against the first", "", *cells])
    return rows


def class_rows(summaries: Sequence[Summary]) -> tuple[list[str], list[tuple[int, list[float | None]]]]:
    """The titles of the columns, and each class's id and values. A dominant background comes last."""
    first, is_single = summaries[0], len(summaries) == 1
    columns = (
        [(first, key, title) for key, title in CLASS_COLUMNS.items()]
        if is_single
        else [(s, "iou", f"IoU, {s['model']}") for s in summaries]
    )
    order = sorted(range(len(first["classes"])), key=lambda id_: first["classes"][id_]["name"] == first["background"])
    return [title for *_, title in columns], [(id_, [s["classes"][id_][key] for s, key, _ in columns]) for id_ in order]


def csv_rows(summaries: Sequence[Summary]) -> list[list[object]]:
    keys, has_models = ("name", "pixels", "accuracy", "iou", "precision", "dice"), len(summaries) > 1
    rows = [
        [*(entry[key] for key in keys), *[each["model"]] * has_models]
        for each in summaries
        for entry in each["classes"]
    ]
    return [["class", *keys[1:], *["model"] * has_models], *rows]
