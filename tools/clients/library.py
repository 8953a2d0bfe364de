"""Calls into ROCm's C libraries."""

import ctypes
from collections.abc import Callable


class Library:
    """Calls functions that return a status, which must be 0."""

    def __init__(self, name: str) -> None:
        self.library = ctypes.CDLL(name)

    def __getattr__(self, name: str) -> Callable[..., None]:
        def call(*arguments: object) -> None:
            status = self.library[name](*arguments)
            assert status == 0, f"{name} gives {status}"

        return call
