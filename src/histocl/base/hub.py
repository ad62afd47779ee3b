"""Loading pretrained models from the Hugging Face hub, its cache or a folder."""

import inspect
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from histocl.base.errors import HistoclError

_SIGN_IN = "accept its terms on its Hugging Face page, then run `hf auth login`"
# Files have or lack these as they please, and no features depend on them.
_UNUSED = ("pooler.", "mask_token", "position_ids", "num_batches_tracked")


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


def transformers_model(source: str, model_type: str | None = None) -> tuple[Any, set[str]]:
    """A transformers model from the hub or a folder, and the names of its unused weights.

    ``model_type`` replaces the one in its config, for a model that ships code of its own.
    """
    from transformers import AutoConfig, AutoModel, PreTrainedConfig, logging  # takes seconds

    level = logging.get_verbosity()
    logging.set_verbosity_error()  # or it warns of the classifier, which is not wanted
    try:
        options: dict[str, Any] = {}
        if model_type:
            said = PreTrainedConfig.get_config_dict(source)[0]
            kept = {key: said[key] for key in said.keys() - {"model_type", "auto_map"}}
            options["config"] = AutoConfig.for_model(model_type, **kept)
        model, notes = AutoModel.from_pretrained(
            source, dtype="float32", trust_remote_code=False, output_loading_info=True, **options
        )
    finally:
        logging.set_verbosity(level)
    extra = (name.removeprefix(f"{model.base_model_prefix}.") for name in notes["unexpected_keys"])
    _refuse_misfit(model.state_dict(), notes["missing_keys"], extra)
    return model.eval(), set(filter(_is_unused, model.state_dict()))


def timm_model(source: str, **options: Any) -> Any:
    """A timm model from the hub or a folder, without its classifier."""
    import timm

    place = "local-dir" if Path(source).is_dir() else "hf-hub"
    model: Any = timm.create_model(f"{place}:{source}", num_classes=0, **options)
    rename = getattr(inspect.getmodule(model), "checkpoint_filter_fn", lambda weights, _: weights)
    heads = model.pretrained_cfg.get("classifier") or ()
    heads = tuple(f"{name}." for name in ([heads] if isinstance(heads, str) else heads))

    def checked(stored: dict[str, Any], _: object = None) -> dict[str, Any]:
        """Left to itself, timm resamples what does not fit, and leaves what is missing random."""
        own = model.state_dict()
        for name in sorted(stored.keys() & own.keys()):
            if stored[name].numel() != own[name].numel() and "pos_embed" not in name:
                shapes = list(stored[name].shape), list(own[name].shape)
                raise ValueError("its file has {} of shape {}, not {}".format(name, *shapes))
        weights = rename(stored, model)
        extra = (name for name in weights.keys() - own.keys() if not name.startswith(heads))
        _refuse_misfit(own, own.keys() - weights.keys(), extra)
        return weights

    timm.models.load_pretrained(model, num_classes=0, filter_fn=checked, strict=False)
    return model


def _refuse_misfit(own: Iterable[str], missing: Iterable[str], extra: Iterable[str]) -> None:
    """A file may hold heads that the network lacks, but no more of the network's own parts."""
    if lacking := sorted(name for name in missing if not _is_unused(name)):
        raise ValueError(f"its file lacks weights, such as {lacking[0]}")
    parts = {name.partition(".")[0] for name in own}
    inside = (name for name in extra if "." not in name or name.partition(".")[0] in parts)
    if spare := sorted(name for name in inside if not _is_unused(name)):
        raise ValueError(
            f"its file has weights that its config has no place for, such as {spare[0]}"
        )


def _is_unused(name: str) -> bool:
    return any(part in name for part in _UNUSED)
