"""Scaled dot-product attention between a long bag and a few hundred rows."""

import torch
from torch import Tensor
from torch.nn import functional as F

from histocl.runtime import in_vector_bfloat16

_FEWEST_QUERIES = 16  # below this, laying out the keys costs more than the products save


def attend(
    q: Tensor, k: Tensor, v: Tensor, sees: Tensor | None = None, scale: float | None = None
) -> Tensor:
    """Queries ``[B, H, L, E]`` read keys and values ``[B, H, N, E]`` where ``sees`` allows.

    Without AMX, a CPU's fused attention gains nothing from bfloat16. Plain products do, if they
    take one head at a time, whose scores stay in the cache.
    """
    by_head = in_vector_bfloat16(q) and len(q) == 1 and q.shape[2] >= _FEWEST_QUERIES
    if not by_head or (sees is not None and not sees.all()):
        return F.scaled_dot_product_attention(q, k, v, sees, scale=scale)
    scale = scale or q.shape[-1] ** -0.5
    q, k = (q * scale, k) if q.shape[2] < k.shape[2] else (q, k * scale)
    heads = zip(*map(_heads, (q, k, v)), strict=True)
    mixed = [(queries @ keys.T).softmax(-1) @ values for queries, keys, values in heads]
    return torch.stack(mixed, 1).transpose(0, 1)[None]


def _heads(x: Tensor) -> tuple[Tensor, ...]:
    """``[1, H, N, E]`` as H matrices, cut so that their gradients join in ``[N, H, E]`` order."""
    return (x.view(x.shape[2:]),) if x.shape[1] == 1 else x.squeeze(0).transpose(0, 1).unbind(1)
