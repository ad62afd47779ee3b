"""Continual learning for pathology. The names in ``__init__.pyi`` are public; modules are not."""

import lazy_loader

from histocl.base.process import set_thread_defaults

set_thread_defaults()  # before anything imports torch

# Imported on first use, so that `histocl --help` does not wait for torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
