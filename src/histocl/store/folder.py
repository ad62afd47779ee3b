"""A model on disk: ``versions/<n>.json``, ``tensors/`` and a pointer to the current version."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version as installed
from pathlib import Path

from filelock import FileLock, Timeout

from histocl.atomic import replacing
from histocl.errors import HistoclError
from histocl.learners.base import Learner
from histocl.learners.methods import build_learner, is_file
from histocl.runtime import Runtime
from histocl.store.manifest import FORMAT, Manifest, Recipe, UpdateRecord
from histocl.store.tensors import StoredState, tensor_path, write_part

_LIBRARIES = ("histocl", "torch", "timm", "transformers", "numpy", "scikit-learn")


class ModelFolder:
    """Reads and adds versions. A version exists for readers once ``current.json`` points to it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._pointer = path / "current.json"
        self._versions = path / "versions"
        self._tensors = path / "tensors"

    def current(self) -> Manifest | None:
        """The current version, or None where a new model may be created."""
        if not self._pointer.is_file():
            self._refuse_other_content()
            return None
        source = self._pointer
        try:
            source = self._versions / f"{json.loads(source.read_bytes())['version']:d}.json"
            fields = json.loads(source.read_bytes())
            if fields["format"] > FORMAT:
                raise HistoclError(
                    f"{self.path}: the model has format {fields['format']}, and this histocl reads"
                    f" up to {FORMAT}. Upgrade histocl."
                )
            return Manifest.model_validate(fields)
        except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
            raise HistoclError(
                f"{source}: the file is missing or damaged. Restore it from a backup."
            ) from error

    def require(self) -> Manifest:
        """The current version of a model that must exist."""
        manifest = self.current() if self._pointer.is_file() else None
        if manifest is None:
            raise HistoclError(f"{self.path}: there is no model here. `histocl learn` creates one.")
        return manifest

    def open(self, manifest: Manifest, runtime: Runtime) -> Learner:
        """A version's learner, for prediction. It runs no file that the model names."""
        method, settings = manifest.recipe.method, manifest.recipe.settings
        if is_file(method):  # a strategy plays no part in prediction
            method = "finetune"
            settings = {n: value for n, value in settings.items() if not n.startswith("strategy.")}
        learner = build_learner(
            method, settings, manifest.recipe.features.width, manifest.recipe.seed, runtime
        )
        self.load(learner, manifest, resume=False)
        return learner

    def load(self, learner: Learner, manifest: Manifest, resume: bool) -> None:
        """Give an untrained learner a version's state; with ``resume``, all of it."""
        learner.load_state(manifest.history(), StoredState(self._tensors, manifest.files), resume)

    def sizes(self, manifest: Manifest) -> dict[str, int]:
        """Bytes of each part of a version that is present."""
        paths = {part: tensor_path(self._tensors, part, d) for part, d in manifest.files.items()}
        return {part: path.stat().st_size for part, path in paths.items() if path.is_file()}

    @contextmanager
    def writing(self, expected: Manifest | None) -> Iterator[None]:
        """Be the only writer, starting from the ``expected`` current version."""
        self.path.mkdir(parents=True, exist_ok=True)
        busy = f"{self.path}: another process is updating this model. Try again when it is done."
        try:
            with FileLock(self.path / ".lock", timeout=0):
                if self.current() != expected:
                    raise HistoclError(busy)
                yield
        except Timeout as error:
            raise HistoclError(busy) from error

    def add_version(
        self, parent: Manifest | None, recipe: Recipe, update: UpdateRecord, learner: Learner
    ) -> Manifest:
        """Store the learner as the version that ``update`` names, and make it current."""
        state = learner.state()
        manifest = Manifest(
            version=update.version,
            parent=parent.version if parent else None,
            recipe=recipe,
            libraries={name: installed(name) for name in _LIBRARIES},
            files={part: write_part(self._tensors, part, state[part]) for part in state},
            kept=[example.id for example in learner.kept()],
            updates=[*(parent.updates if parent else []), update],
        )
        with replacing(self._versions / f"{manifest.version}.json") as temporary:
            temporary.write_text(manifest.model_dump_json(indent=1), encoding="utf-8")
        with replacing(self._pointer) as temporary:
            temporary.write_text(json.dumps({"version": manifest.version}), encoding="utf-8")
        return manifest

    def next_number(self) -> int:
        """A version number that was never used here."""
        stems = (path.stem for path in self._versions.glob("*.json"))
        return 1 + max((int(stem) for stem in stems if stem.isdecimal()), default=0)

    def _refuse_other_content(self) -> None:
        ours = (self._versions, self._tensors)
        if self.path.is_file() or any(
            path not in ours and not path.name.startswith(".") for path in self.path.glob("*")
        ):
            raise HistoclError(f"{self.path}: this exists and is not a model. Name a new folder.")
        if self.next_number() > 2:  # a first update that was cut short leaves version 1 at most
            raise HistoclError(f"{self._pointer}: the file is missing. Restore it from a backup.")
