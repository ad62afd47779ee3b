"""Joining a table to the inputs that the user named for it."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from histocl.data.features import Features
from histocl.data.tables.table import Table
from histocl.ops.intake.cohort import Cohort
from histocl.ops.intake.compatibility import remembered_key
from histocl.ops.opened import OpenModel
from histocl.store.manifest import Manifest


@dataclass(frozen=True)
class Inputs:
    """Where a table's rows find their inputs. ``key`` picks one of a feature file's arrays."""

    features: Features | None = None
    key: str | None = None
    encoder: str | None = None

    def for_tasks(self, manifest: Manifest | None, tasks: Collection[str]) -> "Inputs":
        """With the key under which these tasks learned their features, unless one was given."""
        return replace(self, key=self.key or remembered_key(manifest, tasks))

    def join(
        self, table: Table, model: OpenModel, manifest: Manifest | None, side: int | None = None
    ) -> Cohort:
        """``side`` is that of the tiles of a new model that will learn from pixels."""
        given = table, self.features, self.encoder, manifest, model.runtime, side
        return Cohort(*given, key=self.key, load=model.encoder)
