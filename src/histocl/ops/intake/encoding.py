"""Loading the encoder that made a model's features."""

from histocl.base.errors import HistoclError
from histocl.base.runtime import Runtime
from histocl.slides.encoders.catalogue import split_name
from histocl.slides.encoders.encoder import Encoder
from histocl.store.manifest import Manifest

DEFAULT_TILE_ENCODER = "resnet18-stages"


def model_encoder(model: Manifest, folder: str | None, runtime: Runtime) -> Encoder:
    """The model's own encoder. ``folder`` says where its weights are, if they have moved."""
    made = model.recipe.features
    if made.encoder is None or made.revision is None:
        raise HistoclError(
            "The model learned from features that histocl did not extract, so it cannot embed"
            " images in the same way. Give it feature files from the tool that made the others."
        )
    short, name = split_name(made.encoder)[0], folder or made.encoder
    moved = short and not split_name(name)[0]  # a folder alone does not say how to build and pool
    encoder = Encoder(f"{short}={name}" if moved else name, runtime, icc=made.icc)
    if conflict := made.conflict(encoder.fingerprint):
        raise HistoclError(
            f"{name}: the encoder has {conflict[1]}, but the model learned with"
            f" {conflict[0]}. Pass the folder of the original weights as `encoder=`."
        )
    return encoder


def refuse_encoder(encoder: str | None) -> None:
    """For a model that has none."""
    if encoder:
        raise HistoclError("The model learns from the tiles' pixels. Leave out `encoder=`.")
