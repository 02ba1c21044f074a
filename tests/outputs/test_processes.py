import multiprocessing
import os
from pathlib import Path

import pytest

from crrn_cli import CrrnError, Labeler
from crrn_cli.inference.workers import in_processes
from crrn_cli.outputs import batch
from tests.support import save, scene, write


def test_processes_give_what_threads_give(crrn, trained, monkeypatch):
    for seed in range(7):
        save(f"photos/{seed}.png", scene(seed, (70 + seed, 90))[0])
    write("photos/3-damaged.jpg", "no photo")
    command = ["label", "photos", "--model", trained, "--flip", "--extract", "sky", "--json", "--out", "maps"]
    threads = crrn(*command, status=1)
    Path("maps").rename("by-threads")
    for name, value in {"MANY_PHOTOS": 5, "PROCESSES": 2, "FEWEST_PROCESSES": 2, "label_photo": None}.items():
        monkeypatch.setattr(batch, name, value)
    processes = crrn(*command, status=1)
    assert processes.lines == threads.lines
    assert "3-damaged.jpg" in processes.err
    ours, theirs = ({path.name: path.read_bytes() for path in Path(each).iterdir()} for each in ("maps", "by-threads"))
    assert len(ours) == 7 * 4
    assert ours == theirs
    assert multiprocessing.active_children() == []


def test_an_error_of_the_runtime_or_a_death_reaches_the_caller(trained):
    def fail(_):
        raise CrrnError("the device is full")

    labeler, rgb = Labeler(trained), scene(0)[0]
    with in_processes(Labeler.maps, labeler, 1) as maps:
        assert (maps(rgb)[0] == labeler.label(rgb)).all()
        labeler.runtime = fail
        with pytest.raises(CrrnError, match="the device is full"):
            maps(rgb)
        os.kill(multiprocessing.active_children()[0].pid, 9)
        with pytest.raises(CrrnError, match="has died"):
            maps(rgb)
