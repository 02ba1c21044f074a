"""Whatever is done to a file, reading it gives a dataset or a message, and never a crash."""

import json
import shutil
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crrn_cli import CrrnError
from crrn_cli.data.dataset import Dataset
from crrn_cli.data.prepare import prepare
from crrn_cli.data.recipe import load_recipe
from tests.data.test_exports import POLYGONS, SMALL, YOLO, cvat, cvat_polygon, region
from tests.data.test_outlines import SQUARE, coco_document, xml_document, xml_object
from tests.support import mask_folder, prepared, save, scene, write

DOCUMENTS = {
    "a.json": {
        "shapes": [{"label": "a", "points": SQUARE, "shape_type": "circle"}],
        "imagePath": "a.png",
        "imageHeight": 64,
        "imageWidth": 96,
    },
    "coco.json": coco_document((2, [[1, 1, 9, 1, 9, 9]]), (9, {"size": [64, 96], "counts": [44, 100, 6000]}), (2, [])),
    "project.json": [
        {"data": {"image": "a.png"}, "annotations": [{"result": [*POLYGONS, region(rle=[0] * 9, labels=["a"])]}]}
    ],
}
TEXTS = {
    "a.xml": xml_document(xml_object("car", SQUARE)),
    "cvat.xml": cvat(
        cvat_polygon("car", SMALL), '<mask label="a" rle="1, 3" left="5" top="7" width="2" height="2"/>', name="a.png"
    ),
    "a.txt": YOLO,
    "labelmap.txt": "sky:0,0,0::\ngrass:1,1,1::\ncar:2,2,2::\n",
    "classes.csv": "id,name\n0,sky\n1,grass\n2,car\n",
    "test.txt": "images/0.png masks/0.png\n",
    "recipe.toml": 'size = [64, 64]\nignore = ["class_0"]\n[rename]\nclass_1 = "a"\n[colours]\na = "#102030"\n',
}
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-5, 200)
    | st.sampled_from([10**30, 1e308, float("nan")])
    | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=4,
)
EDITS = st.lists(
    st.tuples(
        st.integers(0, 999),
        st.integers(0, 4),
        st.binary(max_size=3) | st.sampled_from([b"-1", b"999", b"\n", b",", b'"']),
    ),
    min_size=1,
    max_size=3,
)


def places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


def reads_or_refuses(make):
    with suppress(CrrnError):
        make()
        store = Dataset(Path("made.h5"))
        assert store.labels(0).shape == (64, 96)
        store.close()


@pytest.mark.parametrize("name", DOCUMENTS)
@given(place=st.integers(0, 999), value=VALUES)
def test_any_value_anywhere_in_json(name, place, value):
    document = json.loads(json.dumps(DOCUMENTS[name]))
    spots = list(places(document))
    holder, key = spots[place % len(spots)]
    holder[key] = value
    save("in/a.png", scene(0)[0])
    write(f"in/{name}", document)
    reads_or_refuses(lambda: prepared("in"))


@pytest.mark.parametrize("name", TEXTS)
@given(edits=EDITS)
def test_any_bytes_anywhere_in_text(name, edits):
    content = bytearray(TEXTS[name].encode())
    for at, length, new in edits:
        content[at % len(content) : at % len(content) + length] = new
    shutil.rmtree("in", ignore_errors=True)
    save("in/a.png", scene(0)[0]) if name in ("a.xml", "cvat.xml", "a.txt") else mask_folder("in", [0], names=None)
    path = write(f"in/{name}", bytes(content))
    reads_or_refuses(
        lambda: prepare(load_recipe(path), Path("in"), Path("made.h5")) if name == "recipe.toml" else prepared("in")
    )
