import hashlib
import shutil
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from crrn_cli.data import download
from tests.support import mask_folder, write


@pytest.fixture
def server(monkeypatch):
    """Serves one archive on loopback, as well or as badly as the path's first word says."""
    monkeypatch.setattr(download, "PAUSES", (0, 0))
    monkeypatch.setattr(download, "TIMEOUT", 0.5)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    archive, asked = Path(shutil.make_archive("served", "zip", mask_folder("in"))).read_bytes(), Counter()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            way = self.path.split("/")[1]
            asked[way] += 1
            if way == "silent":
                time.sleep(1)
                return
            body = b"<html>Moved</html>" if way == "page" else archive
            self.send_response(404 if way == "gone" or (way == "flaky" and asked[way] == 1) else 200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[:1000] if way == "cut" else body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()

        def recipe(*ways, checksums=()):
            urls = [f"http://127.0.0.1:{running.server_port}/{way}/a.zip" for way in ways]
            return write("web.toml", f"[[download]]\nurls = {urls}\nchecksums = {list(checksums)}")

        recipe.asked, recipe.checksum = asked, "sha256:" + hashlib.sha256(archive).hexdigest()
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


def test_a_failed_address_is_tried_again(crrn, server):
    crrn("prepare", server("flaky"))
    assert server.asked == {"flaky": 2}


def test_when_all_fail_they_are_listed_and_nothing_is_kept(crrn, server):
    ways = ("gone", "page", "cut", "silent")
    message = crrn("prepare", server(*ways), status=1).err
    assert all(f"/{way}/a.zip" in message for way in ways)
    assert "--from" in message
    assert not cached()


def test_a_wrong_checksum_is_refused(crrn, server):
    assert "checksum" in crrn("prepare", server("good", checksums=["md5:00"]), status=1).err
    assert not cached()


def test_a_recipe_cannot_fetch_local_files(crrn, server):
    recipe = write("web.toml", f"[[download]]\nurls = ['{Path('served.zip').resolve().as_uri()}']")
    assert "only http" in crrn("prepare", recipe, status=1).err
