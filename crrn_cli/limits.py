"""Input past these limits is refused before it takes time or memory."""

MAX_PIXELS = 500_000_000  # in one image
MAX_CLASSES = 255  # ids are bytes, and 255 is void
MAX_POLYGON_POINTS = 1_000_000  # in one image's annotation
MAX_UNPACKED_BYTES = 200 * 10**9  # from one archive
MAX_ARCHIVE_MEMBERS = 2_000_000
MAX_TEXT_BYTES = 2 * 10**9  # in one annotation file, list or recipe
MAX_WORKING_SIDE = 2048  # of the size that a model works at
MAX_IMAGES = 1_000_000  # in one dataset
MAX_RASTER_BYTES = 8 * 10**9  # in one image, with all its bands
