"""Fails unless the machine has what its argument names: driver, cuda-torch, or a package."""

import os
import sys
from importlib import metadata

from driver import Driver
from job import answer

need = sys.argv[1]
if need == "driver":
    answer(found=f"runs {Driver().kit_cubin().name}")
elif need == "cuda-torch":
    import torch

    device = os.environ["GPU_CHECK_DEVICE"]
    assert torch.ones(2, device=device).sum().item() == 2
    name = torch.cuda.get_device_name() if device == "cuda" else device
    answer(found=f"{torch.__version__} on {name}")
else:
    answer(found=metadata.version(need))
