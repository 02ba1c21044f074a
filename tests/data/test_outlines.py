import base64
from pathlib import Path

import numpy as np
import pytest
from pycocotools import mask as coco_mask

from crrn_cli import CrrnError
from crrn_cli.data.dataset import Dataset
from crrn_cli.data.formats import shapes
from crrn_cli.data.formats.labelme_xml import normalised_names
from crrn_cli.images import encode_png
from tests.support import answers, contents, mask_folder, prepared, save, scene, write

SQUARE = [[10, 10], [30, 10], [30, 30], [10, 30]]


def labelme(stem, *items, **keys):
    entries = [
        {"label": name, "shape_type": kind, "points": points, **dict(more)} for name, kind, points, *more in items
    ]
    save(f"in/{stem}.png", scene(len(stem))[0])
    write(f"in/{stem}.json", {"shapes": entries, "imagePath": f"..\\in\\{stem}.png"} | keys)


def xml_object(name, points, deleted=0):
    outline = "".join(f"<pt><x>\n{x}\n</x><y>{y}</y></pt>" for x, y in points)
    return f"<object><name>\n{name}\n</name><deleted>{deleted}</deleted><polygon>{outline}</polygon></object>"


def xml_document(*objects, image="a.png"):
    return f"<annotation><filename>{image}</filename><imagesize/>{''.join(objects)}</annotation>"


def coco_document(*segmentations):
    return {
        "images": [{"id": 7, "file_name": "a.png", "height": 64, "width": 96}],
        "categories": [{"id": 9, "name": "late"}, {"id": 2, "name": "early"}],
        "annotations": [
            {"image_id": 7, "category_id": category, "segmentation": outline, "bbox": [80, 50, 10, 10]}
            for category, outline in segmentations
        ],
    }


def test_a_class_has_one_id_across_labelme_files():
    labelme("a", ("dog", "polygon", SQUARE))
    labelme(
        "bb",
        ("cat", "polygon", SQUARE),
        ("dog ", "rectangle", [[60, 40], [40, 20]]),
        ("__ignore__", "rectangle", [[0, 0], [3, 3]]),
    )
    data = prepared("in")
    assert data.names == ["background", "cat", "dog"]
    assert data.named("a")[20, 20] == data.named("bb")[30, 50] == "dog"
    assert (data.named("bb")[1, 1], data.named("bb")[60, 90]) == ("void", "background")
    assert prepared("in", uncovered="void").named("a")[60, 90] == "void"


@pytest.mark.parametrize(
    ("kind", "points", "area"),
    [
        ("polygon", SQUARE, 21 * 21),
        ("rectangle", SQUARE, 21 * 21),
        ("circle", [[30, 30], [30, 50]], np.pi * 20.5**2),
        ("line", [[10, 20], [50, 20]], 410),
        ("linestrip", [[10, 20], [50, 20], [90, 20]], 810),
        ("point", [[30, 30]], np.pi * 5.5**2),
        ("mask", [[5, 5], [12, 12]], 8),
    ],
)
def test_every_shape_type(kind, points, area):
    labelme("a", ("thing", kind, points, ("mask", base64.b64encode(encode_png(np.eye(8, dtype=np.uint8))).decode())))
    assert prepared("in").labels["a"].sum() == pytest.approx(area, rel=0.04)


def test_an_embedded_photo_needs_no_file():
    labelme("a", ("dog", "polygon", SQUARE), imageData=base64.b64encode(encode_png(scene(0)[0])).decode())
    Path("in/a.png").unlink()
    assert prepared("in").labels["a"].shape == (64, 96)


def test_an_annotation_cannot_reach_outside_the_folder():
    save("private.png", scene(0)[0])
    write("in/a.json", {"shapes": [], "imagePath": "../private.png"})
    with pytest.raises(CrrnError, match="not in the folder"):
        prepared("in")


def test_a_photo_that_was_resized_after_annotation_is_named():
    labelme("a", ("dog", "polygon", SQUARE), imageHeight=128, imageWidth=192)
    with pytest.raises(CrrnError, match=r"a\.json: is for an image of 192×128"):
        prepared("in")


def test_too_many_points_are_refused(monkeypatch):
    monkeypatch.setattr(shapes, "MAX_POLYGON_POINTS", 3)
    labelme("a", ("dog", "polygon", SQUARE))
    with pytest.raises(CrrnError, match="limit of 3 points"):
        prepared("in")


def test_two_kinds_of_annotation_ask_for_a_format():
    mask_folder("in")
    labelme("a", ("dog", "polygon", SQUARE))
    with pytest.raises(CrrnError, match=r"--format labelme\n(.*\n)+.*--masks 'masks/{id}.png'"):
        prepared("in")


def test_xml_is_painted_by_depth_and_not_in_file_order():
    save("in/Images/a.png", scene(0)[0])
    objects = [
        xml_object("window", [[15, 15], [20, 15], [20, 20], [15, 20]]),
        xml_object("building", SQUARE),
        xml_object("sky", [[0, 0], [50, 0], [50, 12], [0, 12]]),
        xml_object("gone", SQUARE, deleted=1),
        xml_object("no outline", []),
    ]
    write("in/Annotations/a.xml", xml_document(*objects) + "\x1a")
    data = prepared("in")
    assert data.names == ["background", "building", "sky", "window"]
    assert [data.named("a")[at] for at in ((17, 17), (11, 20), (5, 5))] == ["window", "building", "sky"]
    assert "no outline" in str(data.findings.left_out)


def test_xml_entities_are_refused():
    save("in/a.png", scene(0)[0])
    write("in/a.xml", '<!DOCTYPE a [<!ENTITY e "x">]>' + xml_document(xml_object("&e;", SQUARE)))
    with pytest.raises(CrrnError, match="entities"):
        prepared("in")


def test_names_are_normalised():
    written = {"Tree", "trees crop", "bus", "buses occluded", "glass", "stairs", "people", "person"}
    assert set(normalised_names(written).values()) == {"tree", "bus", "glass", "stairs", "person"}


@pytest.mark.parametrize("form", ["polygon", "compressed", "uncompressed"])
def test_coco_outlines(form):
    inside = np.zeros((64, 96), np.uint8, order="F")
    inside[:, 10:30] = 1
    outline = {
        "polygon": [[10, 0, 30, 0, 30, 64, 10, 64]],
        "compressed": {"size": [64, 96], "counts": coco_mask.encode(inside)["counts"].decode()},
        "uncompressed": {"size": [64, 96], "counts": [640, 1280, 4224]},
    }[form]
    save("in/images/val/a.png", scene(0)[0])
    write(
        "in/annotations/instances_val.json", coco_document((2, [[12, 2, 16, 2, 16, 6, 12, 6]]), (9, outline), (2, []))
    )
    data = prepared("in")
    expected = 2 * inside
    expected[2:6, 12:16], expected[50:60, 80:90] = 1, 255
    assert data.names == ["background", "early", "late"]
    assert (data.labels["a"] == expected).all()
    assert "a.png (early)" in str(data.findings.left_out)


@pytest.mark.parametrize(
    "outline",
    [
        {"size": [64, 96], "counts": [5, 10**9]},
        {"size": [9**9, 9**9], "counts": "0"},
        {"size": [64, 96], "counts": "55"},
        [[0, 0, 1e12, 0, 5, 5]],
    ],
)
def test_damaged_coco_outlines_are_refused(outline):
    save("in/a.png", scene(0)[0])
    write("in/coco.json", coco_document((2, outline)))
    with pytest.raises(CrrnError, match=r"coco\.json"):
        prepared("in")


@pytest.mark.parametrize("kind", ["polygon", "rectangle", "circle"])
def test_a_small_shape_that_was_drawn_first_survives(kind):
    small = [[20, 20], [24, 24]] if kind != "polygon" else [[18, 18], [24, 18], [24, 24]]
    labelme(
        "a",
        ("defect", kind, small),
        ("bolt", "polygon", [[5, 5], [15, 5], [15, 15], [5, 15]]),
        ("part", "polygon", SQUARE),
    )
    named = prepared("in").named("a")
    assert (named[20, 22], named[12, 12], named[7, 7]) == ("defect", "part", "bolt")


def test_rotated_boxes_of_x_anylabeling():
    labelme("a", ("dog", "rotation", SQUARE))
    assert prepared("in").labels["a"].sum() == 21 * 21


@pytest.mark.parametrize(
    "labels",
    [
        "cat-1 cat-2 Cat",
        "cat1 cat2 cat",
        "cat_1 cat_2 cat_1",
        "cat_0 cat_1 cat_0",
        "cat#01 cat#02 cat",
        "cat2 cat3 cat1",
    ],
)
def test_numbered_labels_are_asked_about(crrn, labels):
    names = labels.split()
    labelme("a", (names[0], "polygon", SQUARE), (names[1], "rectangle", [[40, 40], [50, 50]]))
    labelme("bb", (names[2], "polygon", SQUARE), ("dog", "point", [[60, 30]]))
    merged, apart = answers(crrn("prepare", "in", status=1).err)
    crrn(*merged)
    assert contents("data/in.h5").names == ["background", "cat", "dog"]
    assert (contents("data/in.h5").named("a") == "cat").sum() == 21 * 21 + 11 * 11
    crrn(*apart)
    assert len(contents("data/in.h5").names) == 2 + len(set(names))


def test_photos_without_a_file_are_named_with_the_option_that_keeps_them(crrn):
    labelme("a", ("dog", "polygon", SQUARE))
    save("in/nothing.png", scene(5)[0])
    told = crrn("prepare", "in").err
    assert "nothing.png" in told
    crrn(*answers(told)[0])
    assert (contents("data/in.h5").named("nothing") == "background").all()


def test_an_annotation_does_not_take_another_folders_photo():
    for name in ("north/a", "south/a", "south/b"):
        save(f"in/{name}.png", scene(len(name))[0])
    for name in ("north/a", "north/b"):
        write(f"in/{name}.json", {"shapes": [{"label": "dog", "points": SQUARE}], "imagePath": name[-1] + ".png"})
    data = prepared("in")
    assert Dataset(Path("made.h5")).names == ["north/a.png"]
    assert "north/b.json" in data.told


@pytest.mark.parametrize("has_mask", [True, False])
def test_brushed_objects_in_xml_are_read_or_void(has_mask):
    save("in/default/a.png", scene(0)[0])
    if has_mask:
        save("in/default/Masks/a_mask_0.png", np.uint8([[0] * 4, [0] * 4, [255, 203, 0, 153]])[scene(0)[1]])
    box = "<box><xmin>40</xmin><ymin>2</ymin><xmax>50</xmax><ymax>8</ymax></box>"
    brushed = f"<object><name>car</name><segm>{box}<mask>a_mask_0.png</mask></segm></object>"
    write("in/default/a.xml", xml_document(brushed, xml_object("post", [[90, 0], [95, 0], [95, 5]])))
    data = prepared("in")
    assert not data.findings.left_out["image without labels"]
    if has_mask:
        assert ((data.named("a") == "car") == (scene(0)[1] == 2)).all()
    else:
        assert (data.named("a") == "void").sum() == 60


def test_roboflows_first_category_is_no_class_and_any_file_name_will_do():
    document = coco_document((2, [[12, 2, 16, 2, 16, 6, 12, 6]]))
    document["images"][0]["file_name"] = "caf\u00e9.png"
    document["categories"] = [
        {"id": 0, "name": "project"},
        *(c | {"supercategory": "project"} for c in document["categories"]),
    ]
    save("in/cafe\u0301.png", scene(0)[0])
    write("in/panoptic_as_instances.json", document)
    assert prepared("in").names == ["background", "early", "late"]
