import os
import re
import shutil
import socket
import struct
import subprocess
import sys
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path

import PIL.Image
import pytest
from packaging.version import Version

from crrn_cli import CrrnError, Labeler, __version__
from tests.support import mask_folder, save, scene, start, write


def test_help_loads_no_numerical_library():
    program = "import sys; sys.modules['numpy'] = None; from crrn_cli.cli.app import main; main()"
    for command in ([], ["train"], ["label"]):
        assert subprocess.run([sys.executable, "-c", program, *command, "--help"], capture_output=True).returncode == 0


@pytest.mark.parametrize("command", [[], ["train"], ["label"], ["prepare"]])
def test_help_shows_flags_bare(crrn, command):
    shown = crrn(*command, "--help").out
    assert "--help" in shown
    assert "bool" not in shown.lower()


def test_the_library_leaves_pillows_limit_to_its_host_and_is_not_held_by_it():
    program = (
        "from PIL import Image; Image.MAX_IMAGE_PIXELS = 300_000; from crrn_cli import Labeler;"
        "print(*Labeler().label('a.png').shape, Image.MAX_IMAGE_PIXELS)"
    )
    save("a.png", scene(0, (900, 800))[0])
    shown = subprocess.run([sys.executable, "-W", "error::RuntimeWarning", "-c", program], capture_output=True)
    assert shown.stdout.split() == [b"900", b"800", b"300000"], shown.stderr


@pytest.mark.skipif(Version(PIL.__version__) < Version("13.1"), reason="its JPEG decoder has no limit of its own")
def test_a_decoder_that_holds_to_the_hosts_limit_says_how_to_raise_it(crrn, monkeypatch):
    save("a.jpg", scene(0, (900, 800))[0])
    monkeypatch.setattr(PIL.Image, "MAX_IMAGE_PIXELS", 300_000)
    with pytest.raises(CrrnError, match="MAX_IMAGE_PIXELS = 500_000_000"):
        Labeler().label("a.jpg")
    crrn("label", "a.jpg")


def test_version_and_completion(crrn):
    assert crrn("--version").out.strip() == f"crrn {__version__}"
    completing = {"_CRRN_COMPLETE": "complete_bash", "COMP_WORDS": "crrn la", "COMP_CWORD": "1"}
    assert start(env=completing).communicate()[0].split() == ["label"]


@pytest.mark.parametrize(
    "command",
    [
        "prepare gone",
        "prepare gone.toml",
        "prepare siftflow --from gone",
        "train gone",
        "eval gone",
        "info gone",
        "label a.jpg --model gone",
        "export gone --out a.onnx",
    ],
)
def test_a_missing_file_is_named(crrn, command):
    assert "gone" in crrn(*command.split(), status=1).err.splitlines()[-1]
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    "command",
    [
        "train a.jpg",
        "eval a.jpg",
        "eval --data a.jpg",
        "info a.jpg",
        "prepare a.jpg",
        "export --out a.jpg",
        "eval --report a.jpg",
    ],
)
def test_a_wrong_file_is_named_and_left_alone(crrn, command):
    content = save("a.jpg", scene(0)[0]).read_bytes()
    assert "a.jpg" in crrn(*command.split(), status=1).err.splitlines()[-1]
    assert Path("a.jpg").read_bytes() == content
    assert not list(Path().glob("runs/*"))


def test_an_ascii_locale_and_a_pipe_get_plain_text():
    mask_folder("in", names=["небо", "草", "café"])
    plain = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    process = start("prepare", "in", env=plain)
    output = "".join(process.communicate())
    assert process.returncode == 0, output
    assert "\x1b" not in output
    assert "\\u8349" in start("info", "in", "--json", env=plain).communicate()[0]


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
@pytest.mark.parametrize("no_color", ["", "1"])
def test_a_terminal_gets_colour_unless_it_declines(no_color):
    import pty

    ours, theirs = pty.openpty()
    process = start("export", "--help", env={"NO_COLOR": no_color, "TERM": "xterm"}, stdout=theirs)
    os.close(theirs)
    shown = b""
    with suppress(OSError):  # how Linux ends a terminal's output
        while chunk := os.read(ours, 4096):
            shown += chunk
    process.communicate()
    assert b"ONNX" in shown
    assert bool(re.search(rb"\x1b\[[\d;]*3\d[;m]", shown)) != bool(no_color)


def test_no_command_opens_a_connection(crrn):
    connections = []
    watching = [True]
    sys.addaudithook(
        lambda event, _: (
            watching[0]
            and event in ("socket.connect", "socket.getaddrinfo", "socket.sendto")
            and connections.append(event)
        )
    )
    for command in (["prepare", mask_folder("in")], ["train", "--steps", 1], ["eval"], ["label", "in/images"]):
        crrn(*command)
    watching[0] = False
    assert connections == []


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_no_native_code_reaches_an_address():
    def addresses(*arguments):
        strace = [
            "strace",
            "--follow-forks",
            "--seccomp-bpf",
            "--trace=connect,sendto,sendmsg,sendmmsg",
            "--output=calls",
        ]
        subprocess.run([*strace, sys.executable, *map(str, arguments)], check=True, capture_output=True)
        return Path("calls").read_text().count("AF_INET")

    if subprocess.run(["strace", "true"], capture_output=True).returncode:
        pytest.skip("tracing is not allowed here")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert addresses("-c", f"import socket; socket.socket().connect({listener.getsockname()})") == 1
    for command in (["prepare", mask_folder("in")], ["label", "in/images"]):
        assert addresses("-m", "crrn_cli", *command) == 0
    pytest.importorskip("torch")
    assert addresses("-m", "crrn_cli", "train", "--steps", 1, "--batch-size", 2, "--device", "cpu") == 0


def pixel_bomb():
    def chunk(kind, content):
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 30_000, 30_000, 8, 2, 0, 0, 0))
    return ["label", write("bomb.png", b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(bytes(999))))]


def archive_bomb():
    with zipfile.ZipFile("bomb.zip", "w") as archive:
        archive.writestr("a.png", "")
        archive.filelist[0].file_size = 10**13
    return ["prepare", "bomb.zip"]


def canvas_bomb():
    save("in/a.png", scene(0)[0])
    write("in/a.json", {"shapes": [], "imageHeight": 10**6, "imageWidth": 10**6})
    return ["prepare", "in"]


def class_bomb():
    return ["prepare", mask_folder("in", names=[f"name {'x' * (n % 5)}{n}x" for n in range(100_000)])]


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits")
@pytest.mark.parametrize(
    ("bomb", "cause"),
    [
        (pixel_bomb, "megapixels"),
        (archive_bomb, "unpacks to more"),
        (canvas_bomb, "claims an image"),
        (class_bomb, "limit of 255"),
    ],
)
def test_input_past_a_limit_is_refused_under_a_cap_on_memory_and_time(bomb, cause):
    import resource

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (10**9, 10**9))
        resource.setrlimit(resource.RLIMIT_CPU, (15, 15))

    process = start(*bomb(), preexec_fn=cap)
    assert cause in process.communicate()[1]
    assert process.returncode == 1
