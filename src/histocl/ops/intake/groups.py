"""Which group a task belongs to: that of the tasks that are asked of the same slides."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from histocl.base.errors import UsageError
from histocl.data.classes import spelling_key
from histocl.data.tables.rows import tidy_name
from histocl.store.task import Task, Tasks, UpdateRecord, in_order


class Groups:
    """The ``slides`` of some tasks' groups, by their hashes, or their ids where a ledger has none.

    Only the updates before the step ``until`` count.
    """

    def __init__(self, tasks: Iterable[Task], until: float = float("inf")) -> None:
        self.slides: dict[str, set[str]] = defaultdict(set)
        self._group_of: dict[str, str] = {}
        self._contributions: dict[str, str] = {}
        for task, update in in_order(tasks):
            if update.step < until:
                self._group_of[task.name] = task.group
                self.slides[task.group] |= {
                    e.digest or e.id for e in update.entries("train", "val")
                }
                self._contributions.setdefault(update.contribution, task.group)

    def named(self, name: str) -> str:
        """The group of the task of this name, or else the group of this name, which may be new."""
        if not (name := tidy_name(name)):
            raise UsageError("`group=` is empty. Name a task or a group, or leave it out.")
        known = {**{group: group for group in self.slides}, **self._group_of}
        return next((g for n, g in known.items() if spelling_key(n) == spelling_key(name)), name)

    def shared(self, updates: Sequence[UpdateRecord]) -> dict[str, list[str]]:
        """For each group that has some of these updates' slides, their ids."""
        entries = [entry for update in updates for entry in update.entries("train", "val")]
        found = {
            group: [entry.id for entry in entries if entry.digest in own or entry.id in own]
            for group, own in self.slides.items()
        }
        return {group: ids for group, ids in found.items() if ids}

    def to_join(self, updates: Sequence[UpdateRecord]) -> str | None:
        """The group that has most of these updates' slides, or the only one that they mostly cover.

        An export's slides are known only by the hash of all together, their ``contribution``.
        """
        if not (shared := self.shared(updates)):
            first = updates[0].contribution
            return self._contributions.get(first) if first else None
        best = max(shared, key=lambda group: len(shared[group]))
        count = sum(len(update.entries("train", "val")) for update in updates)
        least = count if len(shared) > 1 else min(count, len(self.slides[best]))
        return best if 2 * len(shared[best]) > least else None


def regrouped(before: Tasks, after: Tasks, changed: Collection[str]) -> list[Task]:
    """The tasks ``after`` some were ``changed`` or removed, with their groups formed anew.

    A task that shared slides with its group joins what it would join today, since the changed task
    may have been all that linked them. Where the user stated the group, it only follows its slides
    within that group. Tasks that shared none, such as those of exports, stay together.
    """
    touched, found = {before[name].group for name in changed if name in before}, list[Task]()
    for task in after.values():
        group, first = task.group, task.updates[0]
        members = {name: other for name, other in before.items() if other.group == group}
        if group in touched and group != task.name and (was := members.pop(task.name, None)):
            mates = [other for other in found if other.name in members]
            if task.group_stated:
                group = Groups(mates, first.step).to_join([first]) or group
            elif Groups(members.values()).shared(was.updates):
                group = Groups(found, first.step).to_join([first]) or task.name
            elif group in changed and group not in after:
                group = mates[0].group if mates else task.name
        found.append(replace(task, group=group))
    return found
