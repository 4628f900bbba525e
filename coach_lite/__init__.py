"""Declarative reinforcement learning. Every public name is imported flat from here."""

import lazy_loader

# Names load on first use, so that `coach-lite --help` does not wait for torch. They are listed in __init__.pyi.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
