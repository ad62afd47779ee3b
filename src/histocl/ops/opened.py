"""What a `Model` holds between calls: its files, a version's learner, and the encoder."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from histocl.base.errors import HistoclError
from histocl.data.fingerprint import Fingerprint
from histocl.methods.catalogue import build_predictor
from histocl.store.folder import ModelFolder
from histocl.store.manifest import Manifest
from histocl.store.task import class_history, rules_of

if TYPE_CHECKING:
    from histocl.base.runtime import Runtime
    from histocl.methods.learner import Learner
    from histocl.scoring.answers import Predictor
    from histocl.slides.encoders.encoder import Encoder

DEFAULT_TILE_ENCODER = "resnet18-stages"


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
        from histocl.scoring.answers import Predictor

        if not self._predictor or self._predictor[0] is not manifest:
            recipe = manifest.recipe
            learner = build_predictor(
                recipe.method, recipe.settings, recipe.features.width, recipe.seed, self.runtime
            )
            self.load(learner, manifest, resume=False)
            self._predictor = (
                manifest,
                Predictor(learner, manifest.classes, rules_of(manifest.tasks)),
            )
        return self._predictor[1]

    def load(self, learner: "Learner", manifest: Manifest, resume: bool) -> None:
        """Give an untrained learner a version's state."""
        from histocl.methods.learner import checking

        history = list(class_history(manifest.tasks.values()))
        with checking(f"{self.folder.path}: the tensors of version {manifest.version}"):
            learner.load_state(history, self.folder.state(manifest), resume)

    def encoder(self, manifest: Manifest | None, name: str | None) -> "Encoder":
        """For a new model the named encoder; or else the model's own, which may have moved."""
        from histocl.slides.encoders.encoder import Encoder

        if manifest is None:  # a folder's weights may have changed, and nothing would notice
            return Encoder(name or DEFAULT_TILE_ENCODER, self.runtime)
        made = manifest.recipe.features
        if not self._encoder or self._encoder[0] != (made, name):
            self._encoder = (made, name), self._encoder_of(made, name)
        return self._encoder[1]

    @contextmanager
    def changing(self) -> Iterator[Manifest]:
        """Be the only writer of a model that exists and is no export; gives its current version."""
        self.refuse_export(self.folder.require())
        with self.folder.files.locked():
            yield self.folder.require()

    def refuse_export(self, manifest: Manifest | None) -> None:
        """An export can be neither taught nor repaired."""
        if manifest and manifest.exported:
            use = "prediction and merging" if manifest.mergeable else "prediction only"
            raise HistoclError(f"{self.folder.path} is an export, for {use}. Teach the original.")

    def _encoder_of(self, made: Fingerprint, folder: str | None) -> "Encoder":
        from histocl.slides.encoders.catalogue import split_name
        from histocl.slides.encoders.encoder import Encoder

        if made.encoder is None or made.revision is None:
            raise HistoclError(
                "The model learned from features that histocl did not extract, so it cannot embed"
                " images in the same way. Give it feature files from the tool that made the others."
            )
        short, name = split_name(made.encoder)[0], folder or made.encoder
        moved = short and not split_name(name)[0]  # a folder alone does not say how to pool
        encoder = Encoder(f"{short}={name}" if moved else name, self.runtime, icc=made.icc)
        if conflict := made.conflict(encoder.fingerprint):
            raise HistoclError(
                f"{name}: the encoder has {conflict[1]}, but the model learned with"
                f" {conflict[0]}. Pass the folder of the original weights as `encoder=`."
            )
        return encoder
