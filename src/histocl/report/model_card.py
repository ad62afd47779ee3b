"""An export's model card, in Markdown."""

from collections.abc import Mapping
from typing import Any

from histocl.report import wording
from histocl.report.rendering import render
from histocl.settings import pixel_side


def model_card(info: Mapping[str, Any], licence: str | None) -> str:
    """The card for what `info` says of a version. ``licence`` is the encoder's, if it is known."""
    side = pixel_side(info["settings"])
    return render("model_card.md", info=info, licence=licence, side=side, wording=wording)
