"""From pixels to class ids."""
