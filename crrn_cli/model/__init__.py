"""The network. `config` does not import torch."""
