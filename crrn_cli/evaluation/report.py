"""One self-contained HTML page about an evaluation."""

import base64
from collections.abc import Sequence
from html import escape
from pathlib import Path
from string import Template

import cv2
import numpy as np

from crrn_cli.classes import VOID, format_colour
from crrn_cli.drawing import colourise
from crrn_cli.evaluation.comparison import Comparison
from crrn_cli.evaluation.scores import Scores, percent
from crrn_cli.evaluation.tables import Summary, class_rows, headline_rows, headlines, span
from crrn_cli.images import encode_jpeg, encode_png, resize_labels, resize_photo

EXAMPLES, EXAMPLE_SIDE = 5, 384
# From the least to the most striking. People with any common kind of colour vision can tell them apart.
OUTCOMES = {
    "right": "#ebebeb",
    "void": "#000000",
    "found": "#9a9a9a",
    "wrong class": "#cc79a7",
    "false alarm": "#0072b2",
    "missed": "#e66100",
}
CURVE_COLOURS = {"loss": "#444", "pa": "#1f77b4", "ca": "#d95f02", "miou": "#1b9e77"}


def _headlines(summaries: Sequence[Summary]) -> str:
    if summaries[1:]:
        head = "".join(f'<th class="number">{escape(summary["model"])}' for summary in summaries)
        rows = (
            f"<tr><th>{escape(title)}" + "".join(f'<td class="number">{cell}' for cell in cells)
            for title, *cells in headline_rows(summaries)
        )
        return f'<table class="classes models"><thead><tr><th>{head}</thead>{"".join(rows)}</table>'
    (summary,) = summaries
    figures = [
        f"<div><b>{percent(summary[key])}</b>{escape(title)}<small>{span(summary['intervals'].get(key))}</small></div>"
        for key, title in headlines(summary).items()
    ]
    return f'<div class="scores">{"".join(figures[:4])}</div><div class="scores lesser">{"".join(figures[4:])}</div>'


def _class_table(summaries: Sequence[Summary], colours: Sequence[tuple[int, int, int]]) -> str:
    def bar(value: float | None) -> str:
        return f'<td class="number">{percent(value)}<td class="bar"><i style="width:{100 * (value or 0):.1f}%"></i>'

    classes, (titles, rows) = summaries[0]["classes"], class_rows(summaries)
    head = "".join(f'<th class="number">{escape(title)}<th>' for title in titles)
    return f'<thead><tr><th>Class<th class="number">Pixels{head}</thead>' + "".join(
        f'<tr><th><b style="background:{format_colour(colours[id_])}"></b>{escape(classes[id_]["name"])}'
        f'<td class="number">{classes[id_]["pixels"]:,}{"".join(map(bar, values))}'
        for id_, values in rows
    )


def _confusion_rows(scores: Scores) -> str:
    matrix, names = scores.confusion, [escape(name) for name in (*scores.names, "(no class)")]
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


def outcomes(truth: np.ndarray, predicted: np.ndarray, background: int | None) -> np.ndarray:
    """Each pixel's place in OUTCOMES."""
    places = {name: np.uint8(at) for at, name in enumerate(OUTCOMES)}
    result = np.where(truth == predicted, places["right"], places["wrong class"])
    if background is not None:
        is_there, is_predicted = truth != background, predicted != background
        result[is_there & (truth == predicted)] = places["found"]
        result[is_there & ~is_predicted], result[~is_there & is_predicted] = places["missed"], places["false alarm"]
    result[truth == VOID] = places["void"]
    return result


def _example(comparison: Comparison, at: int, subject: int | None) -> str:
    """`subject` is the class whose misses and false alarms are drawn, where there is no background."""
    dataset, index, is_single = comparison.dataset, comparison.indices[at], len(comparison.entrants) == 1
    rows, columns = np.maximum(dataset.sizes[index] * EXAMPLE_SIDE // dataset.sizes[index].max(), 1).tolist()
    truth, background = dataset.labels(index), comparison.entrants[0].evaluation.scores.background
    palette = np.array([list(bytes.fromhex(colour[1:])) for colour in OUTCOMES.values()], np.uint8)

    def map_of(ids: np.ndarray) -> tuple[str, bytes]:
        return "png", encode_png(colourise(np.ascontiguousarray(resize_labels(ids, (rows, columns))), dataset.classes))

    pictures = [
        ("photo", ("jpeg", encode_jpeg(resize_photo(dataset.photo(index), (rows, columns))))),
        ("truth", map_of(truth)),
    ]
    for entrant in comparison.entrants:
        predicted = entrant.predict(index)
        result = outcomes(truth, predicted, background)
        if subject is not None:
            of_subject = outcomes(np.where(truth == VOID, VOID, truth == subject), predicted == subject, 0)
            result = np.maximum(result, of_subject)
        # Thin errors would vanish in a small picture, so the most striking outcome nearby is shown.
        result = cv2.dilate(result, np.ones([max(1, len(truth) // rows)] * 2, np.uint8))
        errors = ("png", encode_png(palette[resize_labels(result, (rows, columns))]))
        name = "" if is_single else f", {entrant.summary['model']}"
        score = percent(entrant.summary["per_image"][at]["iou"])
        pictures += [(f"prediction{name}", map_of(predicted)), (f"errors{name}: IoU {score}", errors)]
    figures = "".join(
        f'<figure><img alt="{escape(caption)}" src="data:image/{kind};base64,{base64.b64encode(content).decode()}">'
        f"<figcaption>{escape(caption)}</figcaption></figure>"
        for caption, (kind, content) in pictures
    )
    about = (
        ""
        if subject is None
        else f" <span>(misses and false alarms of {escape(dataset.classes.names[subject])})</span>"
    )
    return f'<h3>{escape(dataset.names[index])}{about}</h3><div class="example">{figures}</div>'


def _examples(comparison: Comparison) -> tuple[str, str]:
    """The best and the worst images, by the first model's IoU. Of equals, the one with more missed is worse."""
    first = comparison.entrants[0]
    ious, background = [image["iou"] for image in first.summary["per_image"]], first.evaluation.scores.background
    right, labelled, predicted = np.moveaxis(first.evaluation.counts, 1, 0)
    missed = (labelled - right)[:, np.arange(labelled.shape[1]) != background].sum(1)
    ranked = sorted((at for at, iou in enumerate(ious) if iou is not None), key=lambda at: (ious[at], -missed[at]))
    worst = ranked[: min(EXAMPLES, (len(ranked) + 1) // 2)]
    best = [at for at in ranked[::-1][:EXAMPLES] if at not in worst]
    most_wrong = (labelled + predicted - 2 * right).argmax(1)

    def drawn(chosen: list[int]) -> str:
        return "".join(_example(comparison, at, int(most_wrong[at]) if background is None else None) for at in chosen)

    return drawn(best), drawn(worst)


def render_report(comparison: Comparison) -> bytes:
    entrants, (best, worst) = comparison.entrants, _examples(comparison)
    summaries = [entrant.summary for entrant in entrants]
    names = [f"<h3>{escape(summary['model'])}</h3>" if summaries[1:] else "" for summary in summaries]
    curves = (
        _chart(e.history, ["loss"], "Training loss") + _chart(e.history, ["pa", "ca", "miou"], "Validation")
        for e in entrants
    )
    notes = (f"{each['model']}: {note}" if summaries[1:] else note for each in summaries for note in each["warnings"])
    matrices = (
        f'<div class="scroll"><table class="confusion">{_confusion_rows(e.evaluation.scores)}</table></div>'
        for e in entrants
    )
    page = Template(Path(__file__).with_name("report.html").read_text("utf-8")).substitute(
        title=escape(comparison.title),
        size=f"{summaries[0]['images']:,} images, {summaries[0]['pixels']:,} labelled pixels",
        notes="".join(f'<p class="note">{escape(note)}</p>' for note in notes),
        headlines=_headlines(summaries),
        classes=_class_table(summaries, comparison.dataset.classes.colours),
        confusion="".join(map(str.__add__, names, matrices)),
        curves="".join(name + each for name, each in zip(names, curves, strict=True) if each)
        or "<p>No training history was found.</p>",
        key="".join(f'<span><b style="background:{colour}"></b>{name}</span>' for name, colour in OUTCOMES.items()),
        best=best,
        worst=worst,
    )
    return page.encode(errors="replace")
