"""Nested state as the flat, named tensors that a file holds."""

from collections.abc import Mapping

from torch import Tensor

Tensors = Mapping[str, Tensor]


def nest(**groups: Tensors) -> dict[str, Tensor]:
    """Prefix each group's names with its own."""
    return {f"{group}.{name}": t for group, found in groups.items() for name, t in found.items()}


def group(state: Tensors, name: str) -> dict[str, Tensor]:
    """One group that `nest` was given; empty if there was none of that name."""
    prefix = f"{name}."
    return {key.removeprefix(prefix): t for key, t in state.items() if key.startswith(prefix)}
