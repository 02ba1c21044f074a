"""From annotated images to one HDF5 file."""
