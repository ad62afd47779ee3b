"""`threshold`: a task's operating point and allowed error, changed without teaching it anything."""

from dataclasses import replace

from histocl.base.errors import HistoclError, UsageError
from histocl.base.progress import log
from histocl.data.problems import raise_or_warn
from histocl.ops.intake.points import unsupported_point, with_point
from histocl.ops.opened import OpenModel
from histocl.ops.options import Checks, ThresholdOptions
from histocl.ops.recording import with_threshold
from histocl.ops.repair import store_tasks
from histocl.scoring.decisions import checked_max_error
from histocl.scoring.operating_points import OperatingPoint, wanted_point
from histocl.store.manifest import Manifest
from histocl.store.task import Task


def threshold(model: OpenModel, options: ThresholdOptions) -> int:
    """Returns the new version. An export can be changed too, since it has its record."""
    model.folder.require()
    with model.folder.files.locked():
        current = model.folder.require()
        task = _wished(current.task(str(options.task)), options)
        raise_or_warn(unsupported_point(task, [], model.predictor(current).learner.cross_fits))
        task = with_threshold(task)
        if options.pin and (point := task.operating_point):
            task = replace(task, operating_point=point.model_copy(update={"pinned": True}))
        return store_rule(model, current, task, Checks(options.check_on, options.features))


def store_rule(model: OpenModel, current: Manifest, task: Task, checks: Checks) -> int:
    """Store a version in which the task has this operating point and this allowed error."""
    if task.not_told and task.positive_from != current.tasks[task.name].positive_from:
        task = replace(task, not_told=())  # those answers were given at the old threshold
        log.warning(
            "%s: with no task told, its answers are for review until the next update.", task.name
        )
    tasks = current.tasks | {task.name: task}
    return store_tasks(model, current, tasks, "threshold", task.name, checks)


def _wished(task: Task, given: ThresholdOptions) -> Task:
    old, aims = task.operating_point, (given.sensitivity, given.specificity, given.probability)
    count = sum(aim is not None for aim in aims) + given.remove
    if count > 1 or (given.remove and (given.pin or given.positive is not None)):
        raise UsageError(
            "Give one of `sensitivity=`, `specificity=`, `probability=` and `remove=True`."
        )
    if not count and (given.positive is not None or not (given.pin or given.max_error is not None)):
        raise UsageError(
            "Say what to change: `sensitivity=`, `specificity=`, `probability=`, `pin=True`,"
            " `remove=True` or `max_error=`."
        )
    if given.max_error is not None:
        task = replace(task, max_error=checked_max_error(given.max_error))
    if not old and (given.remove or (given.pin and not count)):
        raise HistoclError(f"{task.name} has no operating point.")
    if given.remove or not count:
        return replace(task, operating_point=None if given.remove else old)
    positive = old.positive if old and given.positive is None else given.positive
    if given.probability is None:
        wish = wanted_point(positive, given.sensitivity, given.specificity)
    elif positive is None or not 0 < given.probability < 1:
        raise UsageError("`probability=` needs `positive=`, and a fraction above 0 and below 1.")
    else:
        wish = OperatingPoint(positive=str(positive), threshold=given.probability, pinned=True)
    assert wish
    if old and old.pinned:  # asking anew releases it
        task = replace(task, operating_point=None)
    task, problems = with_point(task, wish, asked=True)
    raise_or_warn(problems)
    return task
