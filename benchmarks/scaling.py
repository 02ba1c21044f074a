"""How prepare, eval and train grow with the data, and how fast each reader is.

python -m benchmarks.scaling siftflow SiftFlowDataset.zip    the archive, and ten copies of it in one
python -m benchmarks.scaling readers [KIND ...]              500 and 5,000 generated images in each format
python -m benchmarks.scaling sun                             a generated archive of SUN2012's size
"""

import shutil
import sys
import tarfile
import zipfile
from pathlib import Path, PurePosixPath

from benchmarks.generated import KINDS, write_scenes
from benchmarks.measure import WORK, process

SCRATCH = WORK / "scaling"


def repeated(archive: Path, times: int) -> Path:
    with zipfile.ZipFile(archive) as source, zipfile.ZipFile(SCRATCH / "repeated.zip", "w") as target:
        for member in source.infolist():
            path, content = PurePosixPath(member.filename), source.read(member)
            if path.suffix == ".txt":
                lines = (line.replace(".jpg", f"-{n}.jpg") for line in content.decode().split() for n in range(times))
                target.writestr(member.filename, "\n".join(lines))
            for number in range(times if path.suffix in (".jpg", ".mat") else 0):
                target.writestr(str(path.with_stem(f"{path.stem}-{number}")), content, member.compress_type)
    return SCRATCH / "repeated.zip"


def siftflow(archive: str) -> None:
    for times, source in ((1, Path(archive).resolve()), (10, repeated(Path(archive), 10))):
        data = SCRATCH / f"{times}.h5"
        print(f"{times}× prepare: {process('crrn', 'prepare', 'siftflow', '--from', source, '--out', data)}")
        print(f"{times}× eval: {process('crrn', 'eval', 'builtin', '--data', data)}")
        print(
            f"{times}× train: {process('crrn', 'train', data, '--steps', 200, '--out', SCRATCH / str(times))}",
            flush=True,
        )


def readers(*kinds: str) -> None:
    for kind in kinds or KINDS:
        options, runs = ("--mask-values", "instances") if kind == "instance-masks" else (), []
        for count in (500, 5000):
            folder = write_scenes(SCRATCH / kind, count, (240, 320), kind)
            runs.append(process("crrn", "prepare", folder, *options, "--out", SCRATCH / "a.h5", "--replace"))
            shutil.rmtree(folder)
        print(f"{kind}: {runs[0]} for 500; {runs[1]} for 5,000", flush=True)


def sun() -> None:
    folder = write_scenes(SCRATCH / "SUN2012", 16_873, (720, 960), "labelme-xml")
    with tarfile.open(SCRATCH / "SUN2012.tar", "w") as archive:
        for name in ("Images", "Annotations"):
            archive.add(folder / name.lower(), f"SUN2012/{name}/a/abbey")
    shutil.rmtree(folder)
    ran = process("crrn", "prepare", "sun", "--from", SCRATCH / "SUN2012.tar", "--out", SCRATCH / "a.h5")
    print(f"{(SCRATCH / 'SUN2012.tar').stat().st_size / 1e9:.1f} GB: {ran}")


if __name__ == "__main__":
    SCRATCH.mkdir()
    try:
        {"siftflow": siftflow, "readers": readers, "sun": sun}[sys.argv[1]](*sys.argv[2:])
    finally:
        shutil.rmtree(SCRATCH)
