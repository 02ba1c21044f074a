import errno
import hashlib
import shutil
import threading
import time
import tomllib
from collections import Counter
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import tomli_w

from crrn_cli.data import download
from crrn_cli.data.dataset import Dataset
from crrn_cli.data.digests import content_digests
from tests.support import mask_folder, write


@pytest.fixture
def server(monkeypatch):
    """Serves one archive on loopback, as well or as badly as the path's first word says."""
    monkeypatch.setattr(download, "PAUSES", (0, 0))
    monkeypatch.setattr(download, "TIMEOUT", 0.5)
    monkeypatch.setattr(download, "CHUNK", 256)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    archive, asked = Path(shutil.make_archive("served", "zip", mask_folder("in"))).read_bytes(), Counter()
    sent = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            way = self.path.split("/")[1]
            asked[way] += 1
            if way == "silent":
                time.sleep(1)
                return
            body = b"<html>Moved</html>" if way == "page" else archive
            version = f'"{asked[way] if way == "changing" else 0}"'
            start = int(self.headers["Range"][6:-1]) if self.headers["If-Range"] == version and way != "cut" else 0
            body = body[start:]
            sent.append(len(body))
            self.send_response(404 if way == "gone" or (way == "flaky" and asked[way] == 1) else 206 if start else 200)
            self.send_header("ETag", version)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            breaks = way == "cut" or (way in ("breaking", "changing") and asked[way] == 1)
            self.wfile.write(body[: len(body) * 9 // 10] if breaks else body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()

        def recipe(*ways, checksums=()):
            urls = [f"http://127.0.0.1:{running.server_port}/{way}/a.zip" for way in ways]
            return write("web.toml", f"[[download]]\nurls = {urls}\nchecksums = {list(checksums)}")

        recipe.asked, recipe.sent, recipe.checksum = asked, sent, "sha256:" + hashlib.sha256(archive).hexdigest()
        yield recipe
        running.shutdown()


def cached():
    return [path for path in Path(".cache").rglob("*") if path.is_file()]


def test_mirrors_are_tried_in_order_and_the_file_is_kept(crrn, server):
    recipe = server("gone", "page", "good", "never", checksums=[server.checksum])
    crrn("prepare", recipe)
    crrn("prepare", recipe)
    assert server.asked == {"gone": 1, "page": 1, "good": 1}
    assert len(cached()) == 1


def test_another_source_has_its_own_layout_and_is_checked_by_its_content(crrn, server):
    crrn("prepare", "in", "--out", "local.h5")
    with closing(Dataset(Path("local.h5"))) as dataset:
        digests = content_digests(dataset)
    gone, good = (tomllib.loads(server(way).read_text())["download"] for way in ("gone", "good"))
    other = {"download": good, "images": "**/images/{id}.png", "masks": "**/masks/{id}.png", "difference": "A copy."}
    recipe = {"download": gone, "masks": "nowhere/{id}.png", "other_sources": [other], "digests": digests}
    told = crrn("prepare", write("web.toml", tomli_w.dumps(recipe))).err
    assert "A copy." in told
    assert "Checked by their content: the photos, labels, splits." in told
    asked = server.asked.copy()
    told = crrn("prepare", write("web.toml", tomli_w.dumps(recipe | {"rename": {"car": "sky"}}))).err
    assert "download's labels are not the expected ones" in told
    assert "Warning: the download" not in crrn("prepare", "web.toml", "--test-share", 0.5).err
    assert server.asked == asked


def test_a_failed_address_is_tried_again(crrn, server):
    crrn("prepare", server("flaky"))
    assert server.asked == {"flaky": 2}


def test_a_broken_download_is_resumed_even_by_a_later_command(crrn, server, monkeypatch):
    monkeypatch.setattr(download, "PAUSES", (0,))
    recipe = server("breaking", checksums=[server.checksum])
    crrn("prepare", recipe, status=1)
    crrn("prepare", recipe)
    whole, rest = server.sent
    assert rest < whole / 5
    assert len(cached()) == 1


def test_a_file_that_has_changed_is_fetched_from_its_start(crrn, server):
    crrn("prepare", server("changing", checksums=[server.checksum]))
    assert server.sent[0] == server.sent[1]


def test_a_full_disk_is_named_at_once(crrn, server, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "full")

    recipe = server("good", "never")
    monkeypatch.setattr(Path, "write_text", fail)
    assert "No space left" in crrn("prepare", recipe, status=1).err
    assert server.asked == {"good": 1}


def test_when_all_fail_they_are_listed(crrn, server):
    ways = ("gone", "page", "cut", "silent")
    message = crrn("prepare", server(*ways), status=1).err
    assert all(f"/{way}/a.zip" in message for way in ways)
    assert "--from" in message
    assert not list(Path(".cache").rglob("a.zip"))


def test_a_wrong_checksum_is_refused(crrn, server):
    assert "checksum" in crrn("prepare", server("good", checksums=["md5:00"]), status=1).err
    assert not cached()


def test_a_recipe_cannot_fetch_local_files(crrn, server):
    recipe = write("web.toml", f"[[download]]\nurls = ['{Path('served.zip').resolve().as_uri()}']")
    assert "only http" in crrn("prepare", recipe, status=1).err
