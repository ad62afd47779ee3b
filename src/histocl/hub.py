"""Loading pretrained models from the Hugging Face hub, its cache or a folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from histocl.errors import HistoclError

_SIGN_IN = "accept its terms on its Hugging Face page, then run `hf auth login`"
_UNUSED = ("pooler.", "mask_token")  # transformers fills these at random where a file lacks them


@contextmanager
def fetching(name: str, alternative: str, gated: bool = False) -> Iterator[None]:
    """Turn a failure to load the model ``name`` into a message that says what to do."""
    try:
        yield
    except Exception as error:  # the hub client, timm and transformers share no error type
        cause = str(error).strip().partition("\n")[0].partition(" (Request ID")[0].rstrip(".:")
        if Path(name).is_dir():
            advice = "Check that the folder holds its config.json and weights."
        elif gated:
            advice = f"It is gated: {_SIGN_IN}."
        else:
            advice = f"Check the name and the connection. If it is gated, {_SIGN_IN}."
        raise HistoclError(
            f"{name}: the model could not be loaded ({cause}). {advice} {alternative}"
        ) from error


def transformers_model(source: str) -> tuple[Any, set[str]]:
    """A transformers model from the hub or a folder, and the names of its unused weights."""
    from transformers import AutoModel, logging  # takes seconds, so only when it is needed

    level = logging.get_verbosity()
    logging.set_verbosity_error()  # or it warns of the classifier, which is not wanted
    try:
        model, notes = AutoModel.from_pretrained(
            source, dtype="float32", trust_remote_code=False, output_loading_info=True
        )
    finally:
        logging.set_verbosity(level)
    unused = {name for name in model.state_dict() if any(part in name for part in _UNUSED)}
    if missing := sorted(set(notes["missing_keys"]) - unused):
        raise ValueError(f"its file lacks weights, such as {missing[0]}")
    return model.eval(), unused


def timm_model(source: str, **options: Any) -> Any:
    """A timm model from the hub or a folder, without its classifier."""
    import timm

    place = "local-dir" if Path(source).is_dir() else "hf-hub"
    return timm.create_model(f"{place}:{source}", pretrained=True, num_classes=0, **options)
