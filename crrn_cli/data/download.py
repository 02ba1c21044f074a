"""A recipe's files, fetched once into the user's cache."""

import hashlib
import time
from pathlib import Path
from urllib.parse import urlsplit

import requests

from crrn_cli.data.archives import check_archive, is_archive
from crrn_cli.data.recipe import Recipe
from crrn_cli.errors import CrrnError, writing
from crrn_cli.utils.files import atomic_write, cache_folder, file_lock, remove_partials, short_hash
from crrn_cli.utils.progress import Reporter

TIMEOUT = 20  # seconds without a byte
PAUSES = (0, 1, 4)  # before each round over the mirrors
CHUNK = 2**16
PARTIAL_CONTENT, BAD_RANGE = 206, 416


class DownloadError(CrrnError):
    """No address gave the file. The message lists each with its cause."""


def file_name(url: str) -> str:
    return Path(urlsplit(url).path).name or "download"


def _receive(url: str, part: Path, reporter: Reporter) -> None:
    """Fill `part`, from where an earlier try broke off if the server's file is still the same."""
    version_file = part.with_suffix(".version")
    headers = {"Accept-Encoding": "identity"}
    if part.exists() and version_file.exists() and (version := version_file.read_text()):
        headers |= {"Range": f"bytes={part.stat().st_size}-", "If-Range": version}
    with requests.get(url, headers=headers, stream=True, timeout=TIMEOUT) as response:
        if response.status_code == BAD_RANGE:
            part.unlink(missing_ok=True)
        response.raise_for_status()
        with part.open("ab" if response.status_code == PARTIAL_CONTENT else "wb") as file:
            tag = response.headers.get("ETag", "")
            version_file.write_text(tag if tag.startswith('"') else response.headers.get("Last-Modified", ""))
            length = int(response.headers.get("Content-Length", 0))
            total = file.tell() + length if length else None
            for chunk in response.iter_content(CHUNK):
                file.write(chunk)
                reporter.advance(f"Downloading {file_name(url)}", file.tell(), total, f"{file.tell() / 1e6:.0f} MB")
    version_file.unlink()


def _check(part: Path, target: Path, checksums: list[str]) -> None:
    def matches(checksum: str) -> bool:
        kind, value = checksum.lower().split(":")
        with part.open("rb") as file:
            return hashlib.file_digest(file, kind).hexdigest() == value

    if checksums and not any(map(matches, checksums)):
        raise ValueError("the checksum is wrong")
    if is_archive(target):
        check_archive(part)
    elif part.read_bytes().lstrip()[:1] in (b"<", b""):
        raise ValueError("the answer is empty or a web page")


def _fetch(url: str, target: Path, checksums: list[str], reporter: Reporter) -> None:
    """Raises ValueError with the cause."""
    if urlsplit(url).scheme not in ("http", "https"):
        raise ValueError("only http and https addresses are fetched")
    part = target.with_name(f".{short_hash(url)}.part")
    with writing(target):
        try:
            _receive(url, part, reporter)
        except requests.RequestException as error:  # an OSError too, but no fault of the disk
            raise ValueError(type(error).__name__ if error.response is None else str(error)) from error
        try:
            _check(part, target, checksums)
            with atomic_write(target) as scratch:
                part.replace(scratch)
        finally:
            part.unlink(missing_ok=True)


def cached_path(entry: dict[str, list[str]]) -> Path:
    return cache_folder() / "downloads" / short_hash(entry["urls"][0]) / file_name(entry["urls"][0])


def _download(entry: dict[str, list[str]], reporter: Reporter) -> None:
    target = cached_path(entry)
    failures = {}
    with file_lock(target, wait=True):
        remove_partials(target)
        if target.exists():
            return
        for pause in PAUSES:
            time.sleep(pause)
            for url in entry["urls"]:
                try:
                    _fetch(url, target, entry.get("checksums", []), reporter)
                except ValueError as error:
                    failures[url] = error
                    continue
                for leftover in (*target.parent.glob(".*.part"), *target.parent.glob(".*.version")):
                    leftover.unlink()
                return
    tried = "".join(f"\n  {url}: {cause}" for url, cause in failures.items())
    raise DownloadError(f"{target.name} could not be downloaded:{tried}")


def cached_source(recipe: Recipe) -> Recipe | None:
    """The first of its sources whose files are all here."""
    sources = (source for source in recipe.sources() if source.download)
    return next((source for source in sources if all(cached_path(entry).exists() for entry in source.download)), None)


def download(recipe: Recipe, reporter: Reporter) -> Recipe:
    """Fill the cache from the first source that answers, and return the recipe that reads its layout."""
    if source := cached_source(recipe):
        return source
    failures: list[str] = []
    for source in recipe.sources():
        if failures:
            reporter.note("That source does not answer, so the next one is tried.")
        try:
            for entry in source.download:
                _download(entry, reporter)
            return source
        except DownloadError as error:
            failures.append(str(error))
    raise CrrnError(
        "\n".join([*failures, f"Get the files another way, then run: crrn prepare {recipe.name} --from PATH"])
    )
