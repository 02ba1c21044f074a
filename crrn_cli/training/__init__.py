"""From a prepared dataset to a run."""

import os

UNDER_TORCHRUN = "TORCHELASTIC_RUN_ID" in os.environ
