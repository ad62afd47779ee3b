"""Loading pretrained models from the Hugging Face hub, its cache or a folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from histocl.errors import HistoclError


@contextmanager
def fetching(name: str, alternative: str) -> Iterator[None]:
    """Turn a failure to load the model ``name`` into a message that says what to do."""
    try:
        yield
    except Exception as error:  # the hub client, timm and transformers share no error type
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise HistoclError(
            f"{name}: the model could not be loaded ({cause}). Check the name and the connection;"
            f" for a gated model, accept its terms and run `hf auth login`. {alternative}"
        ) from error


def timm_model(source: str) -> Any:
    """A timm model from the hub or a folder, without its classifier."""
    import timm

    place = "local-dir" if Path(source).is_dir() else "hf-hub"
    return timm.create_model(f"{place}:{source}", pretrained=True, num_classes=0)
