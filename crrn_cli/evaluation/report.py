"""One self-contained HTML page about an evaluation."""

import base64
from html import escape
from pathlib import Path
from string import Template
from typing import Any

import numpy as np

from crrn_cli.classes import VOID, format_colour
from crrn_cli.data.dataset import Dataset
from crrn_cli.drawing import colourise
from crrn_cli.evaluation.evaluate import Predictor
from crrn_cli.evaluation.scores import Scores, percent
from crrn_cli.images import encode_jpeg, encode_png, resize_labels, resize_photo

EXAMPLES, EXAMPLE_SIDE = 5, 320
ERROR_COLOURS = np.array([[235, 235, 235], [214, 40, 40], [0, 0, 0]], np.uint8)  # right, wrong, void
CURVE_COLOURS = {"loss": "#444", "pa": "#1f77b4", "ca": "#d95f02", "miou": "#1b9e77"}


def _class_rows(summary: dict[str, Any], dataset: Dataset) -> str:
    def bar(value: float | None) -> str:
        return f'<td class="number">{percent(value)}<td class="bar"><i style="width:{100 * (value or 0):.1f}%"></i>'

    return "".join(
        f'<tr><th><b style="background:{format_colour(colour)}"></b>{escape(entry["name"])}'
        f'<td class="number">{entry["pixels"]:,}{bar(entry["accuracy"])}{bar(entry["iou"])}'
        for entry, colour in zip(summary["classes"], dataset.classes.colours, strict=True)
    )


def _confusion_rows(scores: Scores) -> str:
    matrix, names = scores.confusion, [escape(name) for name in (*scores.names, "(other)")]
    rows = np.flatnonzero(matrix.sum(1)).tolist()
    columns = np.union1d(rows, np.flatnonzero(matrix.sum(0))).tolist()

    def cell(row: int, column: int) -> str:
        share = matrix[row, column] / matrix[row].sum()
        if share < 0.005:
            return "<td>"
        colour = f"rgba({'21,101,192' if row == column else '214,40,40'},{share**0.6:.2f})"
        ink = ";color:#fff" if share > 0.45 else ""
        return f'<td style="background:{colour}{ink}" title="{names[row]} as {names[column]}">{100 * share:.0f}'

    head = "<tr><th>" + "".join(f"<th><span>{names[column]}</span>" for column in columns)
    return head + "".join(f"<tr><th>{names[row]}" + "".join(cell(row, column) for column in columns) for row in rows)


def _chart(history: list[dict[str, float]], keys: list[str], title: str) -> str:
    series = {key: [(row["step"], row[key]) for row in history if row.get(key) is not None] for key in keys}
    series = {key: points for key, points in series.items() if points}
    if not series:
        return ""
    last = max(step for points in series.values() for step, _ in points) or 1
    top = 1 if len(keys) > 1 else max(value for _, value in series[keys[0]]) or 1
    parts = [f'<text x="44" y="14">{title}</text><text x="440" y="228" text-anchor="end">step {last:,.0f}</text>']
    for level in (0, 0.25, 0.5, 0.75, 1):
        y = 210 - 180 * level
        parts.append(
            f'<path d="M44 {y}H440" stroke="#ddd"/><text x="38" y="{y + 4}" text-anchor="end">{top * level:.2f}</text>'
        )
    for key, points in series.items():
        places = [(44 + 396 * step / last, 210 - 180 * value / top) for step, value in points]
        line = " ".join(f"{x:.1f},{y:.1f}" for x, y in places)
        parts.append(f'<polyline points="{line}" fill="none" stroke="{CURVE_COLOURS[key]}" stroke-width="2"/>')
        parts.append(f'<text x="446" y="{places[-1][1] + 4:.0f}" fill="{CURVE_COLOURS[key]}">{key}</text>')
    return f'<svg viewBox="0 0 490 235">{"".join(parts)}</svg>'


def _example(dataset: Dataset, index: int, accuracy: float, predict: Predictor) -> str:
    rows, columns = np.maximum(dataset.sizes[index] * EXAMPLE_SIDE // dataset.sizes[index].max(), 1).tolist()
    truth, predicted = (
        np.ascontiguousarray(resize_labels(ids, (rows, columns))) for ids in (dataset.labels(index), predict(index))
    )
    pictures = {
        "photo": ("jpeg", encode_jpeg(resize_photo(dataset.photo(index), (rows, columns)))),
        "truth": ("png", encode_png(colourise(truth, dataset.classes))),
        "prediction": ("png", encode_png(colourise(predicted, dataset.classes))),
        "errors": ("png", encode_png(ERROR_COLOURS[np.where(truth == VOID, 2, truth != predicted)])),
    }
    figures = "".join(
        f'<figure><img alt="{caption}" src="data:image/{kind};base64,{base64.b64encode(content).decode()}">'
        f"<figcaption>{caption}</figcaption></figure>"
        for caption, (kind, content) in pictures.items()
    )
    return f'<h3>{escape(dataset.names[index])}: PA {percent(accuracy)}</h3><div class="example">{figures}</div>'


def render_report(
    title: str,
    notes: list[str],
    scores: Scores,
    accuracies: dict[int, float],
    dataset: Dataset,
    predict: Predictor,
    history: list[dict[str, float]],
) -> bytes:
    summary = scores.summary()
    ranked = sorted(accuracies, key=lambda index: -accuracies[index])
    best = ranked[: min(EXAMPLES, (len(ranked) + 1) // 2)]
    worst = [index for index in ranked[::-1][:EXAMPLES] if index not in best]
    curves = _chart(history, ["loss"], "Training loss") + _chart(history, ["pa", "ca", "miou"], "Validation")
    page = Template(Path(__file__).with_name("report.html").read_text("utf-8")).substitute(
        {key: percent(summary[key]) for key in ("pa", "ca", "miou")},
        title=escape(title),
        size=f"{summary['images']:,} images, {summary['pixels']:,} labelled pixels",
        notes="".join(f'<p class="note">{escape(note)}</p>' for note in notes),
        classes=_class_rows(summary, dataset),
        confusion=_confusion_rows(scores),
        curves=curves or "<p>There is no training history beside this model.</p>",
        best="".join(_example(dataset, index, accuracies[index], predict) for index in best),
        worst="".join(_example(dataset, index, accuracies[index], predict) for index in worst),
    )
    return page.encode(errors="replace")
