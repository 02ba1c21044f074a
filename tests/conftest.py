import itertools
import json
import os
import signal
import sys
from dataclasses import dataclass

import pytest
from hypothesis import HealthCheck, settings

from tests.support import ROOT, mask_folder

# Tests run side by side, and threads that spin for a core would slow them all.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
os.environ["COLUMNS"] = "200"

settings.register_profile(
    "quick", derandomize=True, max_examples=40, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("no NVIDIA GPU")


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CRRN_CACHE", str(tmp_path / ".cache"))


@dataclass
class Outcome:
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def lines(self):
        return [json.loads(line) for line in self.out.splitlines()]


@pytest.fixture
def crrn(capsys, monkeypatch):
    """Run the program in this process, and check its exit status."""
    from crrn_cli.cli.app import main
    from crrn_cli.utils.signals import STOP_SIGNALS

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["crrn", *map(str, arguments)])
        monkeypatch.setattr(sys, "excepthook", sys.excepthook)
        handlers = {number: signal.getsignal(number) for number in STOP_SIGNALS}
        with pytest.raises(SystemExit) as ending:
            main()
        for number, handler in handlers.items():
            signal.signal(number, handler)
        outcome = Outcome(*capsys.readouterr())
        assert (ending.value.code or 0) == status, outcome.err
        return outcome

    return run


@pytest.fixture
def at_step(monkeypatch):
    """Make something happen once, in the given training step from now."""
    from crrn_cli.training.loop import Step

    def arrange(number, action=lambda _: signal.raise_signal(signal.SIGINT)):
        calls, plain = itertools.count(1), Step.run

        def run(self, *arguments):
            if next(calls) == number:
                action(self)
            return plain(self, *arguments)

        monkeypatch.setattr(Step, "run", run)

    return arrange


@pytest.fixture(scope="session")
def dataset(tmp_path_factory):
    """24 scenes, prepared. Their folder lies beside the file."""
    from crrn_cli.data.prepare import prepare
    from crrn_cli.data.recipe import Recipe

    home = tmp_path_factory.mktemp("dataset")
    prepare(Recipe("scenes", test_share=0.25), mask_folder(home / "scenes", range(24)), home / "scenes.h5")
    return home / "scenes.h5"


@pytest.fixture(scope="session")
def trained(dataset):
    """A finished run on `dataset`."""
    import crrn_cli

    return crrn_cli.train(dataset, out=dataset.parent / "run", steps=100, init="none", batch_size=8, device="cpu")
