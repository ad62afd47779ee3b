"""`Model`: one object with a method for every command that takes a model.

A step with heavy libraries is imported when it is called, so that no command waits for another's.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from histocl.base.errors import UsageError
from histocl.base.signatures import on_folder, takes_fields_of
from histocl.data.paths import PathLike, as_list, as_several
from histocl.ops import forgetting, upkeep
from histocl.ops import info as describing
from histocl.ops.forgetting import Forgetting
from histocl.ops.opened import OpenModel
from histocl.ops.options import (
    Checks,
    EmbedOptions,
    EraseOptions,
    EvaluateOptions,
    LearnOptions,
    PredictOptions,
    SwitchOptions,
    ThresholdOptions,
)
from histocl.store.folder import ModelFolder

if TYPE_CHECKING:
    from pandas import DataFrame

    from histocl.data.features import Features
    from histocl.data.problems import Problem
    from histocl.data.tables.read import TableLike
    from histocl.ops.answering import Prediction
    from histocl.ops.case_learning import CaseLearning
    from histocl.ops.correction import Correcting
    from histocl.ops.evaluation import Evaluation
    from histocl.ops.learning import Learning
    from histocl.ops.options import CheckTables, Names


class Model:
    """A model in the folder ``path``, which the first `learn` creates; without a path, in memory.

    A table is a path or a DataFrame. Features are a folder, a table with a row for each slide, or
    ``{slide_id: array}``, where an array is ``[N, D]`` or a pair of that and ``[N, 2]``
    coordinates. A version stays loaded between calls, until this or another process changes the
    model.
    """

    def __init__(
        self, path: PathLike | None = None, *, device: str = "auto", precision: str = "auto"
    ) -> None:
        self.path = None if path is None else Path(path)
        self._open = OpenModel(self.path, device, precision)

    @property
    def version(self) -> int | None:
        """The current version; None before the first update."""
        return self._open.folder.head().version

    @property
    def tasks(self) -> list[str]:
        """The names of the tasks that the current version knows."""
        return list(self._open.folder.require().tasks) if self.version else []

    @takes_fields_of(LearnOptions)
    def check(self, options: LearnOptions) -> list[Problem]:
        """What `learn` would refuse or warn of, errors first, with test rows and unused files too.

        It takes the same arguments. What cannot be read as a table at all raises `HistoclError`.
        """
        return _learning(self._open, options).check()

    @takes_fields_of(LearnOptions)
    def learn(self, options: LearnOptions) -> list[int]:
        """Learn each task of the table, after checking all input. Returns the new versions.

        The input: ``features`` is by default the folder ``features`` beside the table, and tiles
        may take a frozen ``encoder`` instead. ``tasks`` picks and orders the table's tasks, or
        names the task of a table without a task column. ``splits`` is a split file, ``slide_table``
        gives the slides of a table of patients, and ``feature_key`` picks one of a file's arrays.
        In place of a table, a server's case log gives the reviews that are new or have changed.

        The task: ``target`` is "class", "grade", "number" or "survival", and ``order`` lists the
        grades from the lowest. ``normal`` names the class that is the lack of a finding, so that a
        small lesion is enough to rule it out. ``group`` names a task or group that is asked of the
        same slides, or a new name to keep the task apart. ``by_patient`` makes one case of a
        patient's slides. ``sensitivity`` or ``specificity`` sets the threshold for the class
        ``positive``. ``max_error`` is the share of accepted answers that may be wrong, 0.05 by
        default. A task remembers all of these. ``replace`` teaches it afresh. ``correct`` gives
        learned slides the table's labels, and needs the features of those that change alone.

        The model: ``method`` (by default "panel"; or the path of a strategy's file), ``preset``,
        ``seed`` and the dotted ``settings`` are fixed when the model is created.

        The ``report`` of each update scores the test rows of the table and of the tables in
        ``check_on``, which may be (task, table) pairs. An update that costs an old task a large
        loss beyond doubt, or any loss above the fraction ``max_drop``, is stored but not made
        current, and raises `HeldBack`. So is one whose labels contradict the model far more than
        its track record explains. A ``max_drop`` of 1 accepts every update.

        To go on regardless: ``skip_missing`` leaves out rows without a file or a split, and
        ``skip_learned`` those that the task has learned. ``allow_leaks`` accepts a patient or a
        copy on two sides of the split, ``allow_loss`` that the task loses learned slides or its
        threshold, and ``allow_shift`` numbers or bags unlike the task's. ``renewed_consent`` names
        forgotten patients who may be learned again.
        """
        return _learning(self._open, options).run()

    @takes_fields_of(PredictOptions)
    def predict(self, options: PredictOptions) -> DataFrame:
        """The command's CSV as a DataFrame. `predict_records` describes the arguments."""
        from histocl.ops.prediction import prediction_frame

        return prediction_frame(self._open, options)

    @takes_fields_of(PredictOptions)
    def predict_records(self, options: PredictOptions) -> list[Prediction]:
        """A `Prediction` for each input and each ``task``; with none, each task of its group.

        Inputs are features, or files and folders of slides or tiles. One that fails has the status
        ``error``, and the others go on. ``patients`` is a table by which a patient's slides get one
        answer. ``heatmaps`` is a folder for pictures, QuPath overlays and a viewer, which zooms
        in to the cells unless ``deep_zoom`` is false.

        A raw slide is tiled at its task's scale; ``mpp`` picks one where the tasks differ.
        ``slide_mpp``, ``slide_list`` and ``regions`` are as for `extract`. A task answers only bags
        that were made as its own were, unless ``allow_shift`` is true. ``encoder`` is the folder of
        the model's encoder, if it has moved. ``version`` is by default the current one.

        At most ``max_tiles`` of a raw slide are read, unless it would then be called normal. With
        ``early_stop``, reading ends once more tiles would hardly change the answer or the decision.
        `predict` does that by default for tasks whose training slides showed it to be safe, and
        this method, which scores each tile, does not. ``workers`` local processes, or the Dask
        cluster at the address ``scheduler``, share the inputs.
        """
        from histocl.ops.prediction import predict

        manifest = self._open.folder.require(options.version)
        return list(predict(self._open, manifest, options, tiles=True))

    @takes_fields_of(EmbedOptions)
    def embed(self, options: EmbedOptions) -> DataFrame:
        """A row of numbers for each slide, indexed by ``slide_id``: what the classifier sees.

        The arguments are those of `predict_records`.
        """
        from histocl.ops.prediction import embed

        return embed(self._open, options)

    @takes_fields_of(EvaluateOptions)
    def evaluate(self, options: EvaluateOptions) -> Evaluation:
        """Score the test rows (all rows where there is no split) of the tasks that the model knows.

        Rows whose patient or slide the task has learned are left out and counted, unless
        ``allow_leaks`` is true.

        The result is a dictionary of fractions, with None for an undefined one. Its attribute
        ``rows`` is a DataFrame of each row's truth and answers, which ``out`` writes as CSV.
        ``report`` is an HTML file to write. ``by`` names columns, such as a site, for each of whose
        values the scores are given too. ``predictive_values`` adds each class's PPV, NPV and
        average precision. ``keep`` is a name under which the scores go on the model's card. The
        other arguments are those of `learn`.
        """
        from histocl.ops.evaluation import Evaluator

        return Evaluator(self._open, options).run()

    def info(self, *, version: int | None = None) -> dict[str, Any]:
        """A version's recipe, tasks, size and report, with the model's history and patient data.

        The version is by default the current one. All values are fit for JSON.
        """
        return describing.info(self._open.folder, version)

    def rollback(
        self,
        version: int,
        *,
        task: str | None = None,
        check_on: CheckTables | None = None,
        features: Features | None = None,
    ) -> int | None:
        """Make any stored version current. The next `learn` branches from it.

        With ``task``, only that task goes back, in a new version whose number is returned.
        ``check_on`` and ``features`` are then as for `drop`.
        """
        if task is not None:
            from histocl.ops.repair import restore_task

            return restore_task(self._open, version, str(task), Checks(check_on, features))
        if check_on is not None or features is not None:
            raise UsageError("`check_on=` and `features=` are for the report of `task=`.")
        upkeep.rollback(self._open.folder, version)
        return None

    def drop(
        self, task: str, *, check_on: CheckTables | None = None, features: Features | None = None
    ) -> int:
        """Make a version that is as if the task had never been taught, and return its number.

        A class, given as ``task/label``, is retired instead: it is never answered again. The report
        scores the test rows of the tables in ``check_on``, which have these ``features``.
        """
        from histocl.ops.repair import drop
        from histocl.ops.taxonomy import retire

        if "/" in str(task) and self._open.folder.require().classes.find_task(task) is None:
            return retire(self._open, task, Checks(check_on, features))
        return drop(self._open, str(task), Checks(check_on, features))

    def rename(
        self,
        old: str,
        new: str,
        *,
        join: bool = False,
        check_on: CheckTables | None = None,
        features: Features | None = None,
    ) -> int:
        """Make a version in which a task, or a class given as ``task/label``, has a new name.

        With ``join``, the class becomes part of the class ``new``. Returns the version's number.
        ``check_on`` and ``features`` are as for `drop`.
        """
        from histocl.ops import repair, taxonomy

        change = taxonomy.join if join else repair.rename
        return change(self._open, old, new, Checks(check_on, features))

    @takes_fields_of(ThresholdOptions)
    def threshold(self, options: ThresholdOptions) -> int:
        """Make a version in which a ``task`` decides otherwise, and return its number.

        The threshold of the class ``positive`` is solved from the track record for a
        ``sensitivity`` or a ``specificity``, again after every update. ``pin`` keeps it where it
        is, ``probability`` pins it at that value, and with ``remove`` the likelier class answers.
        ``max_error`` is as for `learn`, and ``check_on`` and ``features`` are as for `drop`.
        """
        from histocl.ops.thresholds import threshold

        return threshold(self._open, options)

    def forget(
        self,
        case: str | Sequence[str],
        *,
        erase: bool = False,
        features: Features | None = None,
        encoder: str | None = None,
        skip_missing: bool = False,
        dry_run: bool = False,
        cases: PathLike | None = None,
        check_on: CheckTables | None = None,
    ) -> Forgetting:
        """Remove a patient, or several, from every version's replay memory and reports.

        Their influence on the weights stays, and so do their ids in the ledger, unless ``erase`` is
        true. Then the tasks that learned from them are taught again without them, and the versions
        that carry them are deleted. That needs those tasks' ``features``, which are by default
        sought where they were. With ``skip_missing``, the patient's own are enough: they are
        subtracted, and networks are taught again from the features that remain. A ``dry_run`` only
        says what would happen. ``cases`` is a server's case log, from which they go too. The report
        scores the tables in ``check_on``, whose features lie beside them. If the work is cut short,
        the same call finishes it.
        """
        options = EraseOptions(
            features=features,
            encoder=encoder,
            skip_missing=skip_missing,
            dry_run=dry_run,
            cases=cases,
            check_on=check_on,
        )
        if erase:
            from histocl.ops.case_erasure import erase_everywhere

            return erase_everywhere(self._open, as_list(case), options)
        if any(each is not None and each is not False for each in vars(options).values()):
            raise UsageError(
                "`features=`, `encoder=`, `cases=`, `check_on=`, `skip_missing=True` and"
                " `dry_run=True` go with `erase=True`."
            )
        return forgetting.forget(self._open.folder, as_list(case))

    def export(
        self,
        out: PathLike,
        *,
        tasks: Names = None,
        mergeable: bool = False,
        version: int | None = None,
    ) -> Path:
        """Write a model without replay memory or any id, and return the path of its card.

        It gives the answers of the ``version`` (by default the current one), for the ``tasks`` or
        for all, and cannot learn. Only a ``mergeable`` one has the running sums that `merge` adds
        up.
        """
        from histocl.ops.export import export

        return export(self._open, Path(out), version, as_list(tasks), mergeable)

    def merge(
        self,
        *others: Model | PathLike,
        out: PathLike | None = None,
        groups: Mapping[str, str] | None = None,
        renewed_consent: Names = None,
    ) -> Model:
        """A new model, in the folder ``out`` or in memory, that knows this one's tasks and theirs.

        Each may be a model or a mergeable export. A task that several have is pooled. ``groups``
        names, for a task, an earlier model's task that is asked of the same slides.
        ``renewed_consent`` names erased patients who may come back with one of the models.
        """
        from histocl.ops.merging import merge

        hardware = {"device": self._open.device, "precision": self._open.precision}
        models = [m if isinstance(m, Model) else Model(m, **hardware) for m in (self, *others)]
        merged = Model(out, **hardware)
        merge(merged._open, [m._open for m in models], groups or {}, as_list(renewed_consent))
        return merged

    @takes_fields_of(SwitchOptions)
    def switch_encoder(self, options: SwitchOptions) -> Model:
        """A new model, in the folder ``out`` or in memory, with these tasks on other features.

        It learns from the bridge slides, which are among both the ``old`` and the ``new`` features.
        A slide has the label that this model's ledger or the ``table`` gives it, and otherwise this
        model's answer. The table's test rows are only scored. ``new_key`` picks an array of the new
        files. A task with too few bridge slides is refused, unless it is named in ``leave_behind``.
        This model stays as it is, and the new one's report compares the two.
        """
        from histocl.ops.switching import switch_encoder

        switched = Model(options.out, device=self._open.device, precision=self._open.precision)
        switch_encoder(self._open, switched._open, options)
        return switched

    def save(self, path: PathLike) -> Path:
        """Copy the model, with all its versions, to a new folder. This object stays as it is."""
        from histocl.ops.export import save

        save(self._open.folder, Path(path))
        return Path(path)

    def prune(self, versions: Iterable[int] = (), *, keep: int | None = None) -> list[int]:
        """Delete the named ``versions``, or all but the newest ``keep``; return those deleted.

        The current version always stays. No version needs another, so those that stay are whole.
        """
        return upkeep.prune(self._open.folder, as_several(versions), keep)

    def verify(self) -> upkeep.Verification:
        """Check every file by its hash. Gives each damaged one, with the versions that need it.

        The attribute ``unchecked`` lists the files that no hash covers.
        """
        return upkeep.verify(self._open.folder)

    def __repr__(self) -> str:
        return describing.as_text(self._open.folder)

    def _repr_html_(self) -> str:
        return describing.as_html(self._open.folder)


def _learning(model: OpenModel, options: LearnOptions) -> Learning | Correcting | CaseLearning:
    from histocl.cases.database import is_case_log

    if is_case_log(options.table):
        from histocl.ops.case_learning import CaseLearning

        return CaseLearning(model, options)
    from histocl.ops.correction import Correcting
    from histocl.ops.learning import Learning

    return (Correcting if options.correct else Learning)(model, options)


def _open(model: PathLike, *, device: str = "auto", precision: str = "auto") -> Model:
    return Model(Path(model), device=device, precision=precision)


learn = on_folder(_open, Model.learn)
predict = on_folder(_open, Model.predict_records)
evaluate = on_folder(_open, Model.evaluate)
info = on_folder(_open, Model.info)
rollback = on_folder(_open, Model.rollback)
drop = on_folder(_open, Model.drop)
rename = on_folder(_open, Model.rename)
threshold = on_folder(_open, Model.threshold)
forget = on_folder(_open, Model.forget)
export = on_folder(_open, Model.export)
switch_encoder = on_folder(_open, Model.switch_encoder)
prune = on_folder(_open, Model.prune)
verify = on_folder(_open, Model.verify)


def check(table: TableLike, *, model: PathLike | None = None, **options: Any) -> list[Problem]:
    """Every problem of a table and its files, also against a ``model``. See `Model.check`."""
    if model is not None:
        ModelFolder(Path(model)).require()
    return Model(model, device="cpu").check(table, **options)


def merge(out: PathLike, models: Sequence[Model | PathLike], **options: Any) -> Model:
    """Make the folder ``out`` a model that knows all these models' tasks. See `Model.merge`."""
    if not (given := as_several(models)):
        raise UsageError("Name two models or more to merge.")
    first = given[0] if isinstance(given[0], Model) else Model(given[0])
    return first.merge(*given[1:], out=Path(out), **options)
