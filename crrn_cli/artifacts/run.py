"""A run's folder."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path, PureWindowsPath
from shutil import rmtree
from typing import Any

import msgspec

from crrn_cli.artifacts.locate import RUNS, SETTINGS_NAME, WEIGHTS_NAME
from crrn_cli.errors import CrrnError, check_version, reading
from crrn_cli.utils.files import LOCK, file_lock, read_json, remove_partials, write_json

VERSION = 4


@dataclass(frozen=True)
class Run:
    folder: Path

    @property
    def settings_file(self) -> Path:
        """What the user asked for. Written first: a folder that has it is a run."""
        return self.folder / SETTINGS_NAME

    @property
    def plan_file(self) -> Path:
        return self.folder / "plan.json"

    @property
    def history_file(self) -> Path:
        return self.folder / "history.json"

    @property
    def checkpoint(self) -> Path:
        return self.folder / "checkpoint.safetensors"

    @property
    def cache(self) -> Path:
        return self.folder / "cache"

    @property
    def weights(self) -> Path:
        """A run that has them is finished."""
        return self.folder / WEIGHTS_NAME

    @property
    def graph(self) -> Path:
        return self.weights.with_suffix(".onnx")

    def save_settings(self, settings: dict[str, Any]) -> None:
        write_json(self.settings_file, {"version": VERSION} | settings)

    def settings(self) -> dict[str, Any]:
        with reading(self.settings_file, "a run's settings"):
            stored = msgspec.convert(read_json(self.settings_file), dict[str, Any])
            check_version(self.settings_file, msgspec.convert(stored["version"], int), VERSION)
            return stored

    def places(self, key: str) -> list[Path]:
        """Where a path from the settings may be now, likeliest first: a project can be moved as a whole."""
        stored = str(self.settings().get(key))
        parts = PureWindowsPath(stored).parts  # which splits at either kind of slash
        homes = (Path(), *self.folder.resolve().parents)
        moved = (home.joinpath(*parts[start:]) for start in range(len(parts)) for home in homes)
        return [path for path in dict.fromkeys((Path(stored), *moved)) if path.exists()]

    def history(self) -> list[dict[str, float]]:
        if not self.history_file.exists():
            return []
        with reading(self.history_file, "a run's history"):
            rows = msgspec.convert(read_json(self.history_file), list[dict[str, float | None]])
        return [{key: value for key, value in row.items() if value is not None} for row in rows]

    def tidy(self) -> None:
        """Delete what only an unfinished run needs."""
        self.checkpoint.unlink(missing_ok=True)
        rmtree(self.cache, ignore_errors=True)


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
def claim(folder: Path, settings: dict[str, Any] | None) -> Iterator[Run]:
    """Start a run with `settings`, or without them go on with the one that is there."""
    run = Run(folder)
    taken = CrrnError(f"{folder}: exists already. Choose another --out, or go on with --resume.")
    if folder.is_file():
        raise taken
    with file_lock(folder, is_folder=True):
        for path in (run.settings_file, run.plan_file, run.history_file, run.checkpoint, run.weights, run.graph):
            remove_partials(path)
        if settings and any(path.name != LOCK for path in folder.iterdir()):
            raise taken
        try:
            if settings:
                run.save_settings(settings)
            yield run
        except CrrnError:
            if settings and not (run.checkpoint.exists() or run.weights.exists()):
                # It has learned nothing, so the same --out may be used again.
                with suppress(OSError):
                    run.tidy()
                    run.settings_file.unlink()
                    run.plan_file.unlink(missing_ok=True)
                    (folder / LOCK).unlink()
                    folder.rmdir()
            raise
