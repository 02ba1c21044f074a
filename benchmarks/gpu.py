"""Everything that needs an NVIDIA GPU, in one command: the CUDA tests, then the benchmark.

    python -m benchmarks.gpu SiftFlowDataset.zip
    python -m benchmarks.gpu SiftFlowDataset.zip --shrink small.zip

The second only writes a copy of the archive, at a lower JPEG quality, that is small enough to carry
to another machine. Say so with any figures that come from it. Peers that are not installed are left out.
"""

import argparse
import io
import subprocess
import sys
import zipfile
from itertools import count
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from benchmarks.measure import WORK, milliseconds, process
from benchmarks.peers import PEERS, Yolo, build_peer
from benchmarks.training import card_for, plan_for, train_crrn, training_parts
from crrn_cli.data.dataset import Dataset
from crrn_cli.inference.torch_runtime import TorchRuntime
from crrn_cli.model.network import Network
from crrn_cli.utils.devices import choose_device

SHRUNK_QUALITY = 75


def shrink(archive: Path, out: Path) -> None:
    with zipfile.ZipFile(archive) as source, zipfile.ZipFile(out, "x", zipfile.ZIP_DEFLATED) as target:
        for name in source.namelist():
            content = io.BytesIO(source.read(name))
            if name.endswith(".jpg"):
                photo, content = Image.open(content), io.BytesIO()
                photo.save(content, "JPEG", quality=SHRUNK_QUALITY, optimize=True)
            target.writestr(name, content.getvalue())
    print(f"{out}: {out.stat().st_size / 1e6:.0f} MB, at JPEG quality {SHRUNK_QUALITY}")


def throughput(name: str, network: torch.nn.Module, dataset: Dataset, device: torch.device, batch: int) -> None:
    sampler, step = training_parts(network, dataset, device, plan_for(dataset, device, batch_size=batch))
    numbers = count()

    def ten_steps() -> float:
        return float([step(*sampler.next(next(numbers), 1)) for _ in range(10)][-1])  # the loss waits for the device

    training = 10 * batch / milliseconds(ten_steps, 5, warm_up=1)
    if isinstance(network, Yolo):
        network.eval().fuse()
    runtime = TorchRuntime(network, card_for(dataset))
    photos = np.stack([dataset.photo(index) for index in range(batch)])
    one, many = (
        milliseconds(lambda part=part: runtime.run_batch(part), 50, warm_up=6) for part in (photos[:1], photos)
    )
    print(
        f"{name}: trains {1000 * training:.0f} and labels {1000 * batch / many:.0f} images/s; one in {one:.2f} ms",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("archive", type=Path)
    parser.add_argument("--shrink", type=Path)
    parser.add_argument("--device", default="cuda", help="cpu rehearses the benchmark")
    parser.add_argument("--batch", type=int, default=64)
    parser.add_argument("--seconds", type=int, default=60)
    arguments = parser.parse_args()
    if arguments.shrink:
        shrink(arguments.archive, arguments.shrink)
        return
    device, data = choose_device(arguments.device), WORK / "gpu.h5"
    root = Path(__file__).parents[1]
    marked = [path for path in root.glob("tests/**/test_*.py") if "mark.cuda" in path.read_text()]
    tests = subprocess.run([sys.executable, "-m", "pytest", "-q", "-m", "cuda", *marked], cwd=root)
    process("crrn", "prepare", "siftflow", "--from", arguments.archive.resolve(), "--out", data)
    train_crrn(data, arguments.seconds, seed=0)
    dataset = Dataset(data)
    throughput(
        "crrn fast",
        Network(plan_for(dataset, device).network, len(dataset.classes), dataset.sizing.grid),
        dataset,
        device,
        arguments.batch,
    )
    for name, title in PEERS.items():
        try:
            throughput(title, build_peer(name, len(dataset.classes)), dataset, device, arguments.batch)
        except ImportError:
            print(f"{title}: not installed")
    sys.exit(tests.returncode)


if __name__ == "__main__":
    main()
