"""A backend for tinygrad 0.14. Importing this module gives tinygrad the device HCQ.

DEV=HCQ makes it the default. DEV=AMD+HCQ, CUDA+HCQ and SIM+HCQ choose the family of GPUs, which is
otherwise that of `hcq.open()`. HCQ:1 is the family's second GPU.
"""

import sys

from .device import HCQDevice

__all__ = ["HCQDevice"]

# tinygrad finds the class of a device by importing a module of this name.
sys.modules["tinygrad.runtime.ops_hcq"] = sys.modules[__name__]
