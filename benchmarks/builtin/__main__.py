"""Rebuild the builtin model, and measure it. docs/model.md says what FOLDER holds.

    python -m benchmarks.builtin FOLDER

Each step's result is kept, so the command goes on where it stopped.
"""

import argparse
import subprocess
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

import crrn_cli
from benchmarks.builtin import student, teacher
from benchmarks.builtin.detector import detect
from benchmarks.builtin.features import patch_features, principal_components
from benchmarks.builtin.measures import coco_photos, coco_recalls, sky_boundary_iou
from benchmarks.builtin.photos import SCENE, SIDE, UNLABELLED, Photos, read_photos
from benchmarks.builtin.steps import HOME, kept, kept_in_parts
from benchmarks.measure import figures, train_or_resume
from crrn_cli.artifacts.export import export_onnx
from crrn_cli.artifacts.int8 import calibrate
from crrn_cli.artifacts.locate import BUILTIN
from crrn_cli.artifacts.weights import build_network, save_model, with_digest
from crrn_cli.classes import ClassTable
from crrn_cli.data.dataset import Dataset
from crrn_cli.images import resize_photo
from crrn_cli.sizing import Sizing
from crrn_cli.training.presets import PRESETS
from crrn_cli.utils.devices import keep_freed_memory
from crrn_cli.utils.files import write_bytes

WORKING_SIDE = 320  # the student's crops were zoomed in, so it does best on a larger picture than theirs
# On COCO's train2017, this finds more of people at nearly the same IoU. For vehicles and animals it lowers the IoU.
PERSON_BIAS = 0.5
STREET_MODEL = "b7d858a:crrn_cli/artifacts/builtin/model.safetensors"
STREET_RUNS = {
    "teacher": "--preset accurate --finetune --batch-size 16",
    "student": "--teacher builtin/teacher --live-teacher --width 1.4 --steps 16000 --batch-size 64 --lr 0.01",
}


def street_model(siftflow: Path, anew: bool) -> Path:
    """The model of SIFT Flow alone that the student starts from. Making it needs a GPU, so git keeps one."""
    if not anew:
        content = subprocess.check_output(["git", "show", STREET_MODEL], cwd=Path(__file__).parent)
        write_bytes(HOME / "street.safetensors", content)
        return HOME / "street.safetensors"
    for name, options in STREET_RUNS.items():
        train_or_resume(HOME / name, siftflow, *options.split())
    return HOME / "student/model.safetensors"


def lessons(photos: Photos, classes: ClassTable) -> student.Crops:
    def array(name: str, make) -> torch.Tensor:
        torch.manual_seed(0)
        return torch.from_numpy(kept(name, lambda: {"rows": make()})["rows"])

    backbone, is_unlabelled = PRESETS["accurate"].network.backbone, photos.kinds == UNLABELLED
    raw = partial(kept_in_parts, "features", partial(patch_features, name=backbone), photos.pixels)
    features = array("components", lambda: principal_components(raw()))
    boxes = kept_in_parts("boxes", detect, photos.pixels[is_unlabelled])
    strange = array(
        "strangeness", lambda: teacher.strangeness(features[is_unlabelled], features[photos.kinds == SCENE])
    )
    allowed = torch.from_numpy(teacher.candidates(photos, boxes, strange.numpy(), classes.names))
    logits = array("logits", lambda: teacher.teach(features, allowed, torch.from_numpy(photos.kinds)))
    targets = array("targets", lambda: teacher.soft_targets(logits, photos, strange, classes.names))
    return student.Crops(photos, targets, features, classes)


def rebuild(folder: Path, siftflow: Path, anew: bool) -> None:
    scenes = Dataset(siftflow)
    classes = ClassTable.from_names([*scenes.classes.names, "other"])
    photos = Photos(**kept("photos", lambda: read_photos(scenes, folder)._asdict()))
    start, checkpoint = street_model(siftflow, anew), HOME / "checkpoint.safetensors"
    state = student.learn(start, checkpoint, lessons(photos, classes), classes, photos.digests)
    training = state.card.training | {"init": "a model", "steps": state.at.step, "data_digest": scenes.digest}
    card = replace(state.card, training=training, sizing=Sizing(WORKING_SIDE, WORKING_SIDE, scale=WORKING_SIDE / SIDE))
    network = build_network(card)
    network.load_state_dict(state.network.state_dict())
    network.readout.head.bias.data[classes.names.index("person")] += PERSON_BIAS
    views = (resize_photo(rgb, card.sizing.size) for rgb in photos.pixels[::50])
    card = with_digest(replace(card, ranges=calibrate(network, views)), network)
    save_model(BUILTIN, network, card, state.trained_on)
    write_bytes(BUILTIN.with_suffix(".onnx"), export_onnx(network, card))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--anew", action="store_true", help="also train the model that the student starts from")
    parser.add_argument("--only-measure", action="store_true")
    parser.add_argument("--camvid", type=Path, help="frames of 960×720 in CamVid's official layout, for the sky's edge")
    arguments = parser.parse_args()
    keep_freed_memory()
    siftflow = crrn_cli.prepare("siftflow", origin=arguments.folder / "SiftFlowDataset.zip", out=HOME / "siftflow.h5")
    if not arguments.only_measure:
        rebuild(arguments.folder, siftflow, arguments.anew)
    labeler = crrn_cli.Labeler()
    print(f"SIFT Flow test: {figures(crrn_cli.evaluate('builtin', siftflow))}")
    print(f"COCO val2017: {coco_recalls(labeler, coco_photos(arguments.folder / 'COCO-MINI', 'val2017'))}")
    if arguments.camvid:
        camvid = Dataset(crrn_cli.prepare("camvid", origin=arguments.camvid, out=HOME / "camvid.h5"))
        print(f"The sky's boundary IoU on {len(camvid)} frames: {sky_boundary_iou(labeler, camvid)}")


if __name__ == "__main__":
    main()
