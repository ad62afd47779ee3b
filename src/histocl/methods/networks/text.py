"""Text encoders: vectors for the decoder's words, and for class names in the tiles' own space."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from histocl.base.errors import HistoclError
from histocl.base.hub import fetching, transformers_model
from histocl.base.runtime import seeded

PROMPTS = (
    "{label}.",
    "{task} tissue with {label}.",
    "a microscope view of {task}, diagnosed as {label}.",
    "a section of {task} stained with H&E: {label}.",
    "the pathologist's finding in this {task} sample is {label}.",
)


@torch.no_grad()
def word_vectors(encoder: str, words: Sequence[str], width: int) -> Tensor:
    """``[len(words), width]``: mean token states, through a fixed random projection.

    The projection is the same at every update and nearly preserves angles. It lets a model open
    without its text encoder.
    """
    tokenizer, model = load_text_model(encoder)
    tokens = tokenizer(list(words), padding=True, truncation=True, return_tensors="pt")
    states = model(**tokens).last_hidden_state.float()
    means = F.normalize((states * tokens["attention_mask"][..., None]).sum(1), dim=-1)
    with seeded("word projection"):
        return means @ torch.randn(means.shape[1], width)


@torch.no_grad()
def class_vector(tower: str, task: str, label: str) -> Tensor:
    """Eq. 11: ``[D]``, the mean of the unit vectors that a CLIP text tower gives the prompts."""
    tokenizer, model = load_text_model(tower)
    if not hasattr(model, "get_text_features"):
        raise HistoclError(f"{tower}: the model has no text tower. Name a CLIP-like model.")
    prompts = [prompt.format(task=task, label=label) for prompt in PROMPTS]
    tokens = tokenizer(prompts, padding=True, truncation=True, return_tensors="pt")
    found = model.get_text_features(tokens["input_ids"], tokens["attention_mask"])
    return F.normalize(found.pooler_output.float(), dim=-1).mean(0)


@lru_cache(maxsize=2)
def load_text_model(name: str) -> tuple[Any, Any]:
    """The tokenizer and the model of a hub name or a folder."""
    from transformers import AutoTokenizer  # takes seconds, and most models need none

    # Loading draws random numbers, and a cached model must leave training the same ones.
    with (
        fetching(name, "Or name another text model or folder in `settings=`."),
        seeded(name),
    ):
        tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        return tokenizer, transformers_model(name)[0]
