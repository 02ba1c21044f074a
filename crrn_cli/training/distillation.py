"""Learning from a larger model, on the training images and on photos without labels."""

from contextlib import closing
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from crrn_cli.artifacts.stamps import read_stamp
from crrn_cli.artifacts.weights import load_model
from crrn_cli.classes import VOID
from crrn_cli.data.dataset import Dataset
from crrn_cli.data.findings import Findings
from crrn_cli.data.writer import DatasetWriter, Packed, pack, photo_digest
from crrn_cli.errors import CrrnError
from crrn_cli.images import is_image, read_raster, resize_photo
from crrn_cli.model.layers import resize
from crrn_cli.model.network import Network
from crrn_cli.model.readout import Decoder
from crrn_cli.sizing import BLOCK
from crrn_cli.utils.files import atomic_write, walk
from crrn_cli.utils.progress import Reporter


class Teacher:
    def __init__(self, model: Path, dataset: Dataset, device: torch.device) -> None:
        network, card = load_model(model)
        if card.intensity != dataset.intensity:
            raise CrrnError(
                f"--teacher {model}: reads other bands or values than this dataset has. Train one on this data."
            )
        classes = dataset.classes
        ids = classes.ids_in(card.classes)[: len(classes)]
        if unknown := [name for name, id_ in zip(classes.names, ids, strict=True) if id_ == VOID]:
            raise CrrnError(
                f"--teacher {model}: does not know {', '.join(unknown[:8])}. Train a teacher on this data first."
            )
        self.network, self._ids = network.to(device).requires_grad_(False), torch.tensor(ids.tolist(), device=device)
        self.channels = network.backbone.channels if network.backbone else 0  # of the features that it can teach

    def __call__(self, pixels: Tensor, features: Tensor | None = None) -> Tensor:
        """Its probabilities for the dataset's classes, which are matched by name."""
        return self.network(pixels, None, features).index_select(1, self._ids).float().softmax(1)

    def teach(self, pixels: Tensor, projected: Tensor | None) -> tuple[Tensor, Tensor | float]:
        """Soft targets for these very crops, and the loss on a student's projection onto the backbone's features."""
        if projected is None or not self.network.backbone:
            return self(pixels), 0.0
        features = self.network.backbone(pixels)
        std, mean = torch.std_mean(features, (0, 2, 3), keepdim=True)
        wanted = resize((features - mean) / (std + 1e-3), projected.shape[2:])
        return self(pixels, features), functional.mse_loss(projected, wanted)


class Student(nn.Module):
    """All that learns: the network, and a projector onto a live teacher's features, which no model file keeps."""

    def __init__(self, network: nn.Module, channels: int = 0) -> None:
        super().__init__()
        self.network, self.projector = network, None
        if channels and isinstance(network, Network) and isinstance(network.readout, Decoder):
            self._watch = network.readout.narrow.register_forward_pre_hook  # its input holds the context
            self.projector = nn.Conv2d(network.config.widths[-1], channels, 1)

    def parameters_by_name(self) -> dict[str, nn.Parameter]:
        return {name.removeprefix("network."): weight for name, weight in self.named_parameters()}

    def forward(self, pixels: Tensor, features: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """The logits, and the projector's output."""
        grid = (pixels.shape[2] // BLOCK, pixels.shape[3] // BLOCK)
        if not self.projector:
            return self.network(pixels, grid, features), None
        seen: list[Tensor] = []
        with self._watch(lambda _, inputs: seen.extend(inputs)):
            logits = self.network(pixels, grid, features)
        return logits, self.projector(seen[0]).float()


def write_with_unlabelled(dataset: Dataset, folder: Path, file: Path, reporter: Reporter) -> None:
    """Write a dataset of the training images and the folder's photos, whose labels are all void."""
    known, classes = set(dataset.digests.tolist()), len(dataset.classes)

    def load(path: Path) -> Packed | None:
        raster = read_raster(path)
        if (digest := photo_digest(raster.values)) in known:  # held-out photos above all must not come back in
            return None
        rgb = raster.to_rgb(dataset.intensity)
        size = dataset.sizing.working_size(rgb.shape[:2])
        return pack(path.name, resize_photo(rgb, size), np.full(size, VOID, np.uint8), classes, size, digest)

    findings = Findings(reporter)
    photos = [path for path in walk(folder) if is_image(path) and not read_stamp(path)]
    if not photos:
        raise CrrnError(f"{folder}: no photos in this folder. Check --unlabelled.")
    with atomic_write(file) as scratch, scratch.open("w+b") as handle, closing(DatasetWriter(handle)) as writer:
        for _, packed in findings.survey("Reading unlabelled photos", load, photos):
            if packed:
                writer.append(packed)
        if findings.problems:
            raise CrrnError("\n".join(findings.problems))
        reporter.note(f"Using the {len(writer.entries):,} of {len(photos):,} unlabelled photos that the dataset lacks.")
        for index in dataset.indices("train"):
            image = dataset.working_image(index)
            labels, digest = np.ascontiguousarray(image[..., 3]), int(dataset.digests[index])
            writer.append(pack("", image[..., :3], labels, classes, image.shape[:2], digest))
        writer.finish(dataset.name, dataset.classes, dataset.sizing)
