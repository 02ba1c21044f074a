"""From pixels to maps, and from maps to files."""
