"""Which group a new task belongs to: that of the tasks that are asked of the same slides."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from histocl.base.errors import UsageError
from histocl.data.classes import spelling_key
from histocl.data.tables.rows import tidy_name
from histocl.store.manifest import UpdateRecord, updates_of


class Groups:
    """Each group's slides, by the hash of their features. Format 1 recorded only their ids."""

    def __init__(self, updates: Iterable[UpdateRecord]) -> None:
        self._slides: dict[str, set[str]] = defaultdict(set)
        self._group_of: dict[str, str] = {}
        self._contributions: dict[str | None, str] = {}
        for update in updates:
            self.add(update.task, update.group, slides_of(update))
            self._contributions.setdefault(update.contribution, update.group or update.task)

    def add(self, task: str, group: str | None, slides: Iterable[str]) -> None:
        """Note more slides of a task. Without a ``group``, the task gives its name to one."""
        self._group_of[task] = group or task
        self._slides[group or task].update(slides)

    def __contains__(self, group: str) -> bool:
        return group in self._slides

    def named(self, name: str) -> str:
        """The group of the task of this name, or else the group of this name, which may be new."""
        if not (name := tidy_name(name)):
            raise UsageError("`group=` is empty. Name a task or a group, or leave it out.")
        known = {**{group: group for group in self._slides}, **self._group_of}
        return next((g for n, g in known.items() if spelling_key(n) == spelling_key(name)), name)

    def shared(self, slides: Collection[tuple[str, str]]) -> dict[str, list[str]]:
        """For each group that has some of these (id, hash), their ids."""
        found = {
            group: [name for name, digest in slides if digest in own or name in own]
            for group, own in self._slides.items()
        }
        return {group: names for group, names in found.items() if names}

    def of_learned(self, updates: Sequence[UpdateRecord]) -> str | None:
        """`to_join`, for a task that has been learned."""
        slides = {(digest, digest) for update in updates for digest in slides_of(update)}
        return self.to_join(slides, updates[0].contribution)

    def to_join(
        self, slides: Collection[tuple[str, str]], contribution: str | None = None
    ) -> str | None:
        """The group that has most of these slides, or the only one that they mostly cover.

        An export's slides are known only by the hash of all together, their ``contribution``.
        """
        shared = self.shared(slides)
        best = max(shared, key=lambda group: len(shared[group]), default=None)
        if best is None:
            return self._contributions.get(contribution) if contribution else None
        least = min(len(slides), len(self._slides[best])) if len(shared) == 1 else len(slides)
        return best if 2 * len(shared[best]) > least else None


def regrouped(
    before: Sequence[UpdateRecord], after: Sequence[UpdateRecord], changed: Collection[str]
) -> list[UpdateRecord]:
    """The updates ``after`` some tasks were ``changed`` or removed, with their groups formed anew.

    A task that shared slides with its group joins what it would join today, since the changed task
    may have been all that linked them. Where the user stated the group, it only follows its slides
    within that group. Tasks that shared none, such as those of exports, stay together.
    """
    touched = {update.group or update.task for update in before if update.task in changed}
    gone = set(changed) - {update.task for update in after}
    former = {update.task: update.group or update.task for update in before}
    settled: dict[str, str | None] = {}
    found: list[UpdateRecord] = []
    for update in after:
        task, group = update.task, update.group
        if group in touched and group != task and former.get(task) == group:
            if task not in settled:
                mates = [u for u in found if former.get(u.task) == group]
                ties = Groups(u for u in before if former[u.task] == group and u.task != task)
                if update.group_stated:
                    settled[task] = Groups(mates).of_learned([update]) or group
                elif ties.shared([(s, s) for u in updates_of(before, task) for s in slides_of(u)]):
                    settled[task] = Groups(found).of_learned([update])
                elif group in gone:
                    settled[task] = (mates[0].group or mates[0].task) if mates else None
                else:
                    settled[task] = group
            update = update.model_copy(update={"group": settled[task]})
        found.append(update)
    return found


def slides_of(update: UpdateRecord) -> list[str]:
    """The hash of each slide that an update was trained or validated on, or else its id."""
    return [row.digest for row in update.rows.values()] or [*update.train, *update.val]
