import errno
import os
import subprocess
import sys
from pathlib import Path

import pytest

from crrn_cli import CrrnError
from crrn_cli.utils.files import atomic_write, csv_bytes, file_lock, read_lines, walk
from tests.support import write


def test_a_failed_write_keeps_the_old_file_and_leaves_nothing():
    path = write("a.txt", "old")
    with pytest.raises(CrrnError, match=r"a\.txt.*No space"), atomic_write(path) as scratch:
        scratch.write_text("half")
        raise OSError(errno.ENOSPC, "")
    assert [(each.name, each.read_text()) for each in Path().iterdir()] == [("a.txt", "old")]


def test_junk_is_passed_over():
    for name in ("a.jpg", "._a.jpg", ".DS_Store", "Thumbs.db", "__MACOSX/b.jpg", "sub/c.jpg"):
        write(f"in/{name}", "")
    assert [path.name for path in walk(Path("in"))] == ["a.jpg", "c.jpg"]


def test_lists_are_read_however_they_were_saved():
    assert read_lines(write("a.txt", "\ufeffsky\r\n\r\n\tgrass \rcar")) == ["sky", "grass", "car"]
    with pytest.raises(CrrnError, match="UTF-8"):
        read_lines(write("a.txt", "sky".encode("utf-16-le")))


def test_formulas_stay_text():
    assert csv_bytes([["=1+1", "-a", -1]]).decode("utf-8-sig").strip() == "'=1+1,'-a,-1"


@pytest.mark.parametrize("is_folder", [False, True])
def test_commands_with_their_own_temporary_folders_share_a_lock_and_leave_none(is_folder):
    code = f"from crrn_cli.utils.files import *\nwith file_lock(Path('a/b'), is_folder={is_folder}): pass"
    Path("elsewhere").mkdir()
    with file_lock(Path("a/b"), is_folder=is_folder):
        other = subprocess.run(
            [sys.executable, "-c", code], env=os.environ | {"TMPDIR": "elsewhere"}, capture_output=True
        )
    assert b"another crrn command" in other.stderr
    assert not Path("a").exists()


def test_only_one_command_holds_a_path():
    with file_lock(Path("run")), pytest.raises(CrrnError, match="another crrn command"), file_lock(Path("run")):
        pass
