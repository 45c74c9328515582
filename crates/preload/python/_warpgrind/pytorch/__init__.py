"""PyTorch."""

from __future__ import annotations

import os
from typing import Any

from .. import native


def adapt(torch: Any) -> None:
    # The extensions that PyTorch builds in this process then keep their PTX and their source lines.
    os.environ["NVCC_APPEND_FLAGS"] = os.environ.get("NVCC_APPEND_FLAGS", "") + " -lineinfo"
    if native.is_virtual() and torch.version.cuda:
        from . import bypasses, registration

        registration.replace_kernels()
        bypasses.steer()
    elif torch.version.cuda:
        from .observing import observe_later

        observe_later()


def adapt_graph_trees(trees: Any) -> None:
    """Tells when `torch.compile` starts to make CUDA graphs, whose tensors must keep their blocks' addresses."""
    if not native.is_virtual():
        return
    initialise = trees.CUDAGraphTreeManager.__init__

    def initialise_and_tell(*arguments: Any, **options: Any) -> None:
        native.function("show_private_blocks", None)()
        initialise(*arguments, **options)

    trees.CUDAGraphTreeManager.__init__ = initialise_and_tell
