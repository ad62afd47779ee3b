"""An evaluation, for people to read."""

from histocl.cli.terminal import say, show_table
from histocl.report import evaluation_tables as tables
from histocl.report import verdicts, wording
from histocl.report.measures import explained


def show_evaluation(evaluation: tables.Figures) -> None:
    """A verdict on each task, then the tables, and then what their measures mean."""
    say(*map(str, verdicts.of_evaluation(evaluation)), *tables.left_out(evaluation))
    tasks, shown = evaluation["tasks"], list[tables.Table]()

    def show(table: tables.Table) -> None:
        print()
        rows = [[f"  {r[0]}" if r[0] == tables.NOT_TOLD else r[0], *r[1:]] for r in table.rows]
        further = len(table.header) - len(table.measures) + 1  # one interval fits a terminal
        for row in rows:
            row[further:] = [cell.partition(" (")[0] for cell in row[further:]]
        show_table(table.header, rows)
        shown.append(table)

    if of_tasks := tables.tasks_table(evaluation):
        show(of_tasks)
        say(*tables.confidence(evaluation))
        show(
            tables.classes_table((f"{t}/", card) for t, card in tasks.items() if "task_il" in card)
        )
    if several := [
        (f"{task}/", card["by_patient"])
        for task, card in tasks.items()
        if "task_il" in card and card["by_patient"]["count"] < card["count"]
    ]:
        show(tables.classes_table(several, "patients"))
    for task, card in tasks.items():
        if "operating_point" in card:
            say(f"{task}: the answer is {wording.operating_point(card['operating_point'])}.")
    for task, card in ((task, card) for task, card in tasks.items() if "task_il" not in card):
        show(tables.scores_table("task", tables.with_patients(task, card)))
        if "risk_groups" in card:
            say(tables.follow_up(card))
    if (accepted := tables.accepted_table(tasks)).rows:
        show(accepted)
    for task, card in tasks.items():
        for column, groups in card.get("by", {}).items():
            show(tables.groups_table(f"{task} by {column}", groups))
    measures = [name for table in shown for name in table.measures]
    measures += ["calibration_error"] if of_tasks else []
    measures += ["interval", "told"] if tables.has_not_told(shown) else ["interval"]
    say("", "Shares are in percent.", *explained(measures))
