import io
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
import scipy.io

from crrn_cli.data import archives
from crrn_cli.data.dataset import Dataset
from crrn_cli.data.recipe import load_recipe, shipped_recipes
from tests.data.test_outlines import SQUARE, xml_document, xml_object
from tests.support import mask_folder, save, scene, write


def test_recipes_are_listed_with_their_credit(crrn):
    listing = crrn("prepare").out
    assert set(shipped_recipes()) == {"siftflow", "camvid", "stanford", "sun"}
    for name, path in shipped_recipes().items():
        recipe = load_recipe(path)
        assert name in listing
        assert all((recipe.citation, recipe.terms, recipe.download_size, recipe.download, recipe.benchmark))


def test_siftflow_layout(crrn):
    for seed, dtype in enumerate([np.uint8, np.uint16, np.float64]):
        rgb, labels = scene(seed)
        save(f"in/Images/spatial/{seed}.jpg", rgb)
        for folder in ("SemanticLabels", "GeoLabels"):
            values = np.array([28, 0, 8], dtype)[labels] if folder == "SemanticLabels" else labels
            scipy.io.savemat(write(f"in/{folder}/spatial/{seed}.mat", ""), {"S": values})
    assert "TestSet1.txt is missing" in crrn("prepare", "siftflow", "--from", "in", status=1).err
    write("in/TestSet1.txt", "spatial\\1.jpg\r\n")
    crrn("prepare", "siftflow", "--from", "in")
    info = crrn("info", "siftflow", "--json").json
    assert info["splits"] == {"train": 2, "test": 1}
    assert {name for name, count in info["pixels"].items() if count} == {"sky", "car"}


def test_sun_layout(crrn):
    whole = [[0, 0], [96, 0], [96, 64], [0, 64]]
    for seed in range(21):
        save(f"in/SUN2012/Images/a/abbey/sun_{seed}.jpg", scene(seed)[0], format="PNG")
        objects = [xml_object("Trees crop" if seed % 2 else "tree", SQUARE)]
        objects += [xml_object(f"rare {seed} {n}", [[50, 50], [52, 50], [52, 52]]) for n in range(2)]
        objects += [xml_object("sky", whole)] if seed else []
        write(f"in/SUN2012/Annotations/a/abbey/sun_{seed}.xml", xml_document(*objects, image=f"sun_{seed}.jpg"))
    write("in/SUN2012/Annotations/a/abbey/broken.xml", "<annotation>")
    with tarfile.open("SUN2012.tar.gz", "w:gz") as archive:
        archive.add("in/SUN2012", "SUN2012")
    told = crrn("prepare", "sun", "--from", "SUN2012.tar.gz").err
    info = crrn("info", "sun", "--json").json
    assert "sun_0.jpg" in told
    assert "broken.xml" in told
    assert (len(info["classes"]), info["classes"][:2]) == (33, ["tree", "sky"])
    assert info["splits"] == {"train": 18, "test": 2}


def test_a_saved_recipe_renames_merges_and_ignores(crrn):
    crrn("prepare", mask_folder("mine"), "--save-recipe", "mine.toml")
    before = crrn("info", "mine", "--json").json["pixels"]
    text = Path("mine.toml").read_text().replace('= "sky"', '= "land"').replace('= "grass"', '= "land"')
    write("mine.toml", "\ufeff" + text.replace("ignore = []", 'ignore = ["car"]').replace("\n", "\r\n"))
    crrn("prepare", "mine.toml")
    assert crrn("info", "mine", "--json").json["pixels"] == {"land": before["sky"] + before["grass"]}
    assert "exists already" in crrn("prepare", "mine", "--save-recipe", "mine.toml", status=1).err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ignor = []", "did you mean ignore"),
        ('size = "big"', "at `size`"),
        ("version = 3", "newer crrn"),
        ('name = "../escape"', "plain file name"),
        ('folder = ".."', "outside"),
        ('folder = "in"\nignore = ["bus"]', "ignores bus"),
        ('folder = "in"\n[rename]\nskyy = "air"', "renames skyy"),
    ],
)
def test_a_wrong_recipe_names_its_fault(crrn, text, message):
    mask_folder("in")
    assert message in crrn("prepare", write("a.toml", text), status=1).err


def test_an_archive_of_a_folder_gives_the_same_dataset(crrn):
    crrn("prepare", mask_folder("mine"), "--out", "folder.h5")
    with zipfile.ZipFile("mine.zip", "w") as archive:
        for path in Path("mine").rglob("*.*"):
            archive.writestr(str(path).replace("/", "\\"), path.read_bytes())
        archive.writestr("__MACOSX/mine/images/._0.png", "junk")
    crrn("prepare", "mine.zip")
    assert Dataset(Path("data/mine.h5")).digest == Dataset(Path("folder.h5")).digest


@pytest.mark.parametrize("content", [b"", b"<html>404</html>", b"PK\x03\x04 and no more"])
def test_a_damaged_archive_is_named_and_leaves_nothing(crrn, content):
    assert "bad.zip" in crrn("prepare", "siftflow", "--from", write("bad.zip", content), status=1).err
    assert not list(Path().glob("data/*"))


def test_no_member_reaches_the_file_system():
    write("secret", "private")
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.writestr("../escaped", "x")
        archive.writestr("/rooted", "y")
    with tarfile.open("a.tar", "w") as archive:
        link = tarfile.TarInfo("link")
        link.type, link.linkname = tarfile.SYMTYPE, str(Path("secret").resolve())
        archive.addfile(link)
        archive.addfile(tarfile.TarInfo("../escaped"), io.BytesIO())
    spool = archives.Spool()
    members = spool.add(Path("a.zip")) + spool.add(Path("a.tar"))
    assert {member.as_posix(): member.read_bytes() for member in members} == {"a.zip/rooted": b"y"}
    assert sorted(path.name for path in Path().iterdir()) == ["a.tar", "a.zip", "secret"]
    assert not Path("../escaped").exists()
