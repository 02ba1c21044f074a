"""The network, and the files that hold it. `config`, `card` and `locate` do not import torch."""
