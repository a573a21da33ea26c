"""Telling modules apart by what they do, well enough to give each run of a study its own folder."""

from typing import Any

import numpy as np
import torch
from torch import nn

from .._base.fingerprints import UnknownCodeError
from .training.evidence import code_evidence, probe_network

_LEVELS = 100


def rough_answer(module: nn.Module, shape: tuple[int, ...]) -> Any:
    """Return a module's answer to the trainer's probe, so coarsely that another machine's round-off seldom shows."""
    try:
        found = code_evidence(module, probe_network, shape, torch.device("cpu"))
    except UnknownCodeError:  # of which `train` warns
        return None
    if isinstance(found, str):
        return found
    sums = np.ravel(list(found.values()))
    return np.rint(_LEVELS * sums / (np.linalg.norm(sums) or 1)).astype(int).tolist()
