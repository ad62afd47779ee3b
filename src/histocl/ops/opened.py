"""What a `Model` holds between calls: its files, a version's learner, and the encoder."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from histocl.base.errors import HistoclError
from histocl.methods.catalogue import build_predictor
from histocl.store.folder import ModelFolder
from histocl.store.manifest import Manifest, operating_points

if TYPE_CHECKING:
    from histocl.base.runtime import Runtime
    from histocl.methods.learner import Learner
    from histocl.scoring.predictor import Predictor
    from histocl.slides.encoders.encoder import Encoder


class OpenModel:
    """Loads each thing when it is first needed, and again only if another version is asked for."""

    def __init__(self, path: Path | None, device: str = "auto", precision: str = "auto") -> None:
        self.folder = ModelFolder(path)
        self.device, self.precision = device, precision
        self._predictor: tuple[Manifest, Predictor] | None = None
        self._encoder: tuple[object, Encoder] | None = None

    @cached_property
    def runtime(self) -> "Runtime":
        """Imports torch, which looking after a model does without."""
        from histocl.base.runtime import Runtime

        return Runtime.choose(self.device, self.precision)

    def predictor(self, manifest: Manifest) -> "Predictor":
        """A version, ready to answer. It runs no file that the model names."""
        from histocl.scoring.predictor import Predictor

        if not self._predictor or self._predictor[0] is not manifest:
            recipe = manifest.recipe
            learner = build_predictor(
                recipe.method, recipe.settings, recipe.features.width, recipe.seed, self.runtime
            )
            self.load(learner, manifest, resume=False)
            points = operating_points(manifest.updates)
            self._predictor = manifest, Predictor(learner, manifest.classes(), points)
        return self._predictor[1]

    def load(self, learner: "Learner", manifest: Manifest, resume: bool) -> None:
        """Give an untrained learner a version's state."""
        from safetensors import SafetensorError

        try:
            learner.load_state(manifest.history(), self.folder.state(manifest), resume)
        except (LookupError, ValueError, TypeError, RuntimeError, SafetensorError) as error:
            cause = str(error).partition("\n")[0][:200]
            raise HistoclError(
                f"{self.folder.path}: the tensors of version {manifest.version} do not fit its"
                f" manifest ({cause}). Restore the model from a backup."
            ) from error

    def encoder(self, model: Manifest | None, name: str | None, runtime: "Runtime") -> "Encoder":
        """`load_encoder`, once."""
        from histocl.ops.intake.cohort import load_encoder

        if model is None:  # a folder's weights may have changed, and nothing would notice
            return load_encoder(model, name, runtime)
        if not self._encoder or self._encoder[0] != (model.recipe.features, name):
            self._encoder = (model.recipe.features, name), load_encoder(model, name, runtime)
        return self._encoder[1]

    @contextmanager
    def changing(self) -> Iterator[Manifest]:
        """Be the only writer of a model that exists and is no export; gives its current version."""
        refuse_export(self.folder, self.folder.require())
        with self.folder.writing():
            yield self.folder.require()


def refuse_export(folder: ModelFolder, manifest: Manifest) -> None:
    """An export can be neither taught nor repaired."""
    if manifest.exported:
        use = "prediction and merging" if manifest.mergeable else "prediction only"
        raise HistoclError(f"{folder.path} is an export, for {use}. Teach the original.")
