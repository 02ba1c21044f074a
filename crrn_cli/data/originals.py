"""A dataset's photos as they were before `prepare` resized them, if its source is still there."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

from crrn_cli.data.dataset import Dataset, split_page
from crrn_cli.data.formats.labelme import embedded_photo
from crrn_cli.data.recipe import Recipe, load_recipe, shipped_recipes
from crrn_cli.data.replacing import DOWNLOAD
from crrn_cli.data.source import open_source
from crrn_cli.data.writer import photo_digest
from crrn_cli.errors import CrrnError
from crrn_cli.images import Channels, ImageSource, channel_files, list_pages, read_raster
from crrn_cli.rasters import Raster


@contextmanager
def original_photos(dataset: Dataset, need: str) -> Iterator[Callable[[int], Raster]]:
    """Gives a function from an image's index to its photo. `need` begins the message if that cannot be."""

    def refusal(cause: str) -> CrrnError:
        return CrrnError(f"{need}, so it needs the original photos, but {cause}. Prepare {dataset.path} again.")

    recipe, origin = Recipe("originals"), dataset.path.resolve().parent / dataset.origin
    is_download = dataset.origin.startswith(DOWNLOAD)
    if is_download:
        from crrn_cli.data.download import cached_source

        shipped = shipped_recipes().get(dataset.origin.removeprefix(DOWNLOAD).removesuffix("-all"))
        if not (cached := shipped and cached_source(load_recipe(shipped))):
            raise refusal("their download is not in the cache")
        recipe = cached
    elif not dataset.origin or not origin.exists():
        raise refusal(
            "they are no longer where they were" if dataset.origin else "the dataset does not say where they are"
        )
    with open_source(recipe, None if is_download else origin) as source:
        pages_of = cache(list_pages)

        def read(index: int) -> Raster:
            name, page = split_page(dataset.names[index])
            names = channel_files(name, dataset.intensity.files) if dataset.intensity.files > 1 else [name]
            if not names or not all(each in source.files for each in names):
                raise refusal(f"{name} is gone")
            path = source.files[name]
            image: ImageSource = Channels(tuple(source.files[each] for each in names)) if names[1:] else path
            image = embedded_photo(path) if path.suffix == ".json" else image
            raster = read_raster(pages_of(path)[:page][-1] if page else image)
            if photo_digest(raster.values) != dataset.digests[index]:
                raise refusal(f"{name} has changed")
            return raster

        yield read
