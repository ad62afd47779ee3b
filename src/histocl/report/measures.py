"""What each measure means, in a line for a reader who is no statistician."""

from collections.abc import Iterable

MEANINGS = {
    "balanced_accuracy": "Balanced accuracy is the mean share of each class that is answered"
    " rightly, so a rare class counts as much as a common one.",
    "accuracy": "Accuracy is the share of all answers that are right. Always naming the commonest"
    " class can score high.",
    "auroc": "AUROC is how often a slide of a class gets a higher probability of it than a slide"
    " of another class does. Guessing has 0.5, and a perfect order 1.",
    "kappa": "Quadratic kappa is the agreement with the true grades, in which an error of two"
    " grades counts four times as much as one. Guessing has 0, and no error 1.",
    "sensitivity": "Sensitivity is the share of a class's slides that get that answer.",
    "specificity": "Specificity is the share of the other slides that do not get it.",
    "ppv": "PPV is the share of such answers that are right, and NPV that of the other answers"
    " that rightly rule the class out. Both hold only where the classes are as common as here.",
    "average_precision": "Average precision is the mean PPV over all thresholds.",
    "c_index": "The C-index is how often, of two patients, the one with the earlier event gets the"
    " higher risk. Guessing has 0.5, and a perfect order 1.",
    "pearson": "Pearson's r is how closely the answers rise and fall with the truth. Guessing has"
    " 0, and a straight line 1.",
    "r2": "R² is how much of the truth's variation the answers explain. Always answering the mean"
    " has 0, no error has 1, and below 0 is worse than answering the mean.",
    "mae": "The mean absolute error is how far an answer usually lies from the truth, in the"
    " task's own units.",
    "routed": "The share routed is that of a task's slides for which it answers when no task is"
    " told.",
    "calibration_error": "The calibration error is the usual gap between the stated probability"
    " and the share of right answers. It is 0 if the probabilities can be taken at their word.",
    "unfamiliar": "An unfamiliar slide is unlike those that were taught, so its answer is a guess.",
    "accepted": "An answer is accepted where the task's track record shows that such answers are"
    " rarely wrong. The others are for review.",
    "interval": "Brackets hold a 95% interval, which is the range that the score may well have on"
    " other patients like these. With few patients or no errors, it is too narrow.",
    "told": "The task is “told” if the model is told which task a slide belongs to. Figures with"
    " the task “not told”, where it must find that out too, are shown only where they differ.",
}


def explained(names: Iterable[str]) -> list[str]:
    """The line of each of these measures that has one."""
    return [MEANINGS[name] for name in dict.fromkeys(names) if name in MEANINGS]
