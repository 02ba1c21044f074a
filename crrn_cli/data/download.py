"""A recipe's files, fetched once into the user's cache."""

import time
from pathlib import Path
from urllib.parse import urlsplit

import pooch

from crrn_cli.data.archives import check_archive, is_archive
from crrn_cli.data.recipe import Recipe
from crrn_cli.errors import CrrnError
from crrn_cli.utils.files import atomic_write, cache_folder, file_lock, remove_partials, short_hash
from crrn_cli.utils.progress import Reporter

TIMEOUT = 20  # seconds without a byte
PAUSES = (0, 1, 4)  # before each round over the mirrors


class _Bar:
    """The part of tqdm's interface that pooch uses."""

    def __init__(self, name: str, reporter: Reporter) -> None:
        self.name, self.reporter, self.total, self.done = name, reporter, 0, 0

    def update(self, count: int) -> None:
        self.done += count
        self.reporter.advance(f"Downloading {self.name}", self.done, self.total or None, f"{self.done / 1e6:.0f} MB")

    def reset(self) -> None:
        self.done = 0

    def close(self) -> None:
        pass


def file_name(url: str) -> str:
    return Path(urlsplit(url).path).name or "download"


def _fetch(url: str, target: Path, checksums: list[str], reporter: Reporter) -> None:
    if urlsplit(url).scheme not in ("http", "https"):
        raise ValueError("only http and https addresses are fetched")
    downloader = pooch.HTTPDownloader(progressbar=_Bar(target.name, reporter), chunk_size=2**18, timeout=TIMEOUT)
    with atomic_write(target) as scratch:
        try:
            downloader(url, str(scratch), None)
        except OSError as error:  # what requests raises; `atomic_write` would blame the disk
            raise ValueError(
                str((getattr(error, "response", None) is not None and error) or type(error).__name__)
            ) from error
        pairs = [checksum.lower().split(":") for checksum in checksums]
        if pairs and not any(pooch.file_hash(str(scratch), kind) == value for kind, value in pairs):
            raise ValueError("the checksum is wrong")
        if is_archive(target):
            check_archive(scratch)
        elif scratch.read_bytes().lstrip()[:1] in (b"<", b""):
            raise ValueError("the answer is empty or a web page")


def cached_path(entry: dict[str, list[str]]) -> Path:
    return cache_folder() / "downloads" / short_hash(entry["urls"][0]) / file_name(entry["urls"][0])


def _download(entry: dict[str, list[str]], recipe: Recipe, reporter: Reporter) -> Path:
    target = cached_path(entry)
    failures = {}
    with file_lock(target, wait=True):
        remove_partials(target)
        if target.exists():
            return target
        for pause in PAUSES:
            time.sleep(pause)
            for url in entry["urls"]:
                try:
                    _fetch(url, target, entry.get("checksums", []), reporter)
                    return target
                except ValueError as error:
                    failures[url] = error
    tried = "".join(f"\n  {url}: {cause}" for url, cause in failures.items())
    raise CrrnError(
        f"{target.name} could not be downloaded:{tried}\n"
        f"Get the files another way, then run: crrn prepare {recipe.name} --from PATH"
    )


def download(recipe: Recipe, reporter: Reporter) -> list[Path]:
    return [_download(entry, recipe, reporter) for entry in recipe.download]
