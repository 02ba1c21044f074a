"""Which images a model is scored on, and what a reader of the scores must know about them."""

from contextlib import closing, suppress
from pathlib import Path

from crrn_cli.artifacts.card import Card
from crrn_cli.artifacts.run import Run
from crrn_cli.classes import VOID
from crrn_cli.data.dataset import DATA, Dataset, locate_dataset
from crrn_cli.errors import CrrnError


def dataset_digest(path: Path) -> str:
    with closing(Dataset(path)) as dataset:
        return dataset.digest


def find_dataset(run: Run) -> Path:
    """The run's dataset, even if it was moved, or renamed under data/. Failing that, the file now in its place."""
    settings, places = run.settings(), run.places("data")
    for path in (*places, *sorted(DATA.glob("[!.]*.h5"))):
        with suppress(CrrnError):
            if dataset_digest(path) == settings.get("data_digest"):
                return path
    return places[0] if places else locate_dataset(Path(str(settings.get("data"))).name)


def open_dataset(data: str | Path | None, model: Path, card: Card) -> Dataset:
    """`data` or else the model's own dataset, split as it was for the model."""
    run = Run(model.parent)
    try:
        is_in_run = not data and run.settings_file.exists()
        path = find_dataset(run) if is_in_run else locate_dataset(data or card.dataset)
    except CrrnError as error:
        if data:
            raise
        raise CrrnError(f"The model was trained on {card.dataset}. {error} Or pass --data.") from None
    dataset = Dataset(path)
    if dataset.name == card.dataset:
        dataset.resplit(int(card.training.get("fold", 0)), float(card.training.get("holdout", 0)))
    return dataset


def choose_split(dataset: Dataset, split: str | None) -> str:
    """By default test, else val. Training images are scored only on request."""
    available = dataset.split_sizes()
    chosen = split or next((name for name in ("test", "val") if name in available), None)
    if chosen is None:
        raise CrrnError(
            f"{dataset.path}: has no test or val split, so nothing was held out to score. Prepare it with a "
            "--test-share, or pass --split train to score the training images."
        )
    if chosen not in available:
        raise CrrnError(f"{dataset.path}: has no {chosen} split. Choose one of: {', '.join(available)}.")
    if not dataset.class_pixels[dataset.indices(chosen)].any():
        raise CrrnError(f"{dataset.path}: its {chosen} split has no labelled pixels. Choose another --split.")
    return chosen


def cautions(model: Path, card: Card, dataset: Dataset) -> list[str]:
    notes = []
    if model.suffix == ".onnx":
        notes.append("An ONNX file does not list its training images, so any overlap with these is unknown.")
    if dataset.name == card.dataset and card.training.get("data_digest") != dataset.digest:
        notes.append(f"{dataset.path} is not the same as when the model was trained.")
    if card.classes.names[: len(dataset.classes)] != dataset.classes.names:
        unknown = [
            name
            for name, id_ in zip(dataset.classes.names, dataset.classes.ids_in(card.classes), strict=False)
            if id_ == VOID
        ]
        missing = f" The model lacks {', '.join(unknown)}; those pixels count as wrong." if unknown else ""
        notes.append(f"Classes are matched by name.{missing}")
    return notes
