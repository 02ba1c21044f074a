"""One TOML file for each dataset that `crrn prepare` knows by name."""
