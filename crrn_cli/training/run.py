"""A run's folder. Nothing here imports torch, so a run exists before the slow imports begin."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from itertools import count
from pathlib import Path

from crrn_cli.artifacts.locate import RUNS, SETTINGS_NAME, WEIGHTS_NAME
from crrn_cli.data.dataset import locate_dataset
from crrn_cli.errors import CrrnError, check_version, reading
from crrn_cli.training.settings import Settings
from crrn_cli.utils.files import file_lock, read_json, remove_partials, write_json

VERSION = 2


@dataclass(frozen=True)
class Run:
    folder: Path

    @property
    def settings_file(self) -> Path:
        return self.folder / SETTINGS_NAME

    @property
    def history_file(self) -> Path:
        return self.folder / "history.json"

    @property
    def checkpoint(self) -> Path:
        return self.folder / "checkpoint.safetensors"

    @property
    def weights(self) -> Path:
        """Written last: a run that has them is finished."""
        return self.folder / WEIGHTS_NAME

    @property
    def graph(self) -> Path:
        return self.weights.with_suffix(".onnx")

    def save_settings(self, settings: Settings) -> None:
        write_json(self.settings_file, {"version": VERSION} | asdict(settings))

    def settings(self) -> Settings:
        with reading(self.settings_file, "a run's settings"):
            stored = read_json(self.settings_file)
            check_version(self.settings_file, stored.pop("version"), VERSION)
            return Settings(**stored)

    def dataset(self) -> Path:
        """Where the run's data was, or else the file of that name under data/, as after a move."""
        stored = Path(self.settings().data.replace("\\", "/"))
        return stored if stored.is_file() else locate_dataset(stored.name)

    def history(self) -> list[dict[str, float]]:
        if not self.history_file.exists():
            return []
        with reading(self.history_file, "a run's history"):
            return [
                {key: float(value) for key, value in row.items() if value is not None}
                for row in read_json(self.history_file)
            ]


def new_folder(name: str) -> Path:
    """Making the folder claims it, so two commands at once get different ones."""
    for number in count(1):
        try:
            (folder := RUNS / f"{name}-{number}").mkdir(parents=True)
            break
        except FileExistsError:
            if not RUNS.is_dir():
                raise
    return folder


def newest_unfinished() -> Path:
    started = sorted(RUNS.glob(f"*/{SETTINGS_NAME}"), key=lambda path: path.parent.stat().st_mtime_ns)
    unfinished = [path.parent for path in started if not Run(path.parent).weights.exists()]
    if not unfinished:
        raise CrrnError(f"{RUNS}: no unfinished run to resume. Start one with: crrn train")
    return unfinished[-1]


@contextmanager
def claim(folder: Path, settings: Settings | None) -> Iterator[Run]:
    """Start a run with `settings`, or without them go on with the one that is there."""
    run = Run(folder)
    with file_lock(folder):
        for path in (run.settings_file, run.history_file, run.checkpoint, run.weights, run.graph):
            remove_partials(path)
        if settings:
            if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
                raise CrrnError(f"{folder}: exists already. Choose another --out, or go on with --resume.")
            run.save_settings(settings)
        try:
            yield run
        except CrrnError:
            if settings and list(folder.iterdir()) == [run.settings_file]:
                # It never began, so the same --out may be used again.
                run.settings_file.unlink()
                folder.rmdir()
            raise
