"""The words in which the decoder spells classes."""

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from histocl.data.classes import Classes

BOS, EOS = 0, 1
_MARKERS = ["<BOS>", "<EOS>"]  # upper case, so no case-folded word can equal them


class Vocabulary:
    """Words in order of first use, and each class's phrase as word numbers ending in `EOS`."""

    def __init__(self, classes: Classes, with_task: bool) -> None:
        numbers = {word: number for number, word in enumerate(_MARKERS)}
        self.phrases: list[tuple[int, ...]] = []
        for task, label in classes.pairs:
            # The task's name is one word, or "a b / c" and "a / b c" would share a phrase.
            words = [task.casefold()] * with_task + label.casefold().split()
            self.phrases.append((*(numbers.setdefault(w, len(numbers)) for w in words), EOS))
        self.words = list(numbers)

    def targets(self) -> Tensor:
        """``[C, S]``: each phrase, padded with `BOS`, which is never a real target."""
        return pad_sequence([torch.tensor(p) for p in self.phrases], True, BOS)

    def of_interest(self, allowed: Tensor) -> Tensor:
        """Eq. 8: ``[..., C]`` allowed classes to the ``[..., V]`` words that they use."""
        uses = torch.zeros(len(self.phrases), len(self.words)).scatter_(1, self.targets(), 1.0)
        uses[:, BOS] = 0
        return (allowed.float() @ uses.to(allowed.device)) > 0

    def continuations(self, paths: Tensor, allowed: Tensor | None) -> Tensor:
        """``[..., P, V]``: the words that follow each prefix in ``[..., C]`` allowed classes.

        ``paths`` is from `prefix_tree`. Without ``allowed``, every class is in play.
        """
        targets, words = self.targets(), len(self.words)
        allowed = torch.ones(len(targets)) if allowed is None else allowed.cpu().float()
        real = targets != BOS
        uses = allowed.new_zeros(*allowed.shape[:-1], (int(paths.max()) + 1) * words)
        uses.index_add_(-1, (paths * words + targets)[real], allowed[..., real.nonzero()[:, 0]])
        return uses.unflatten(-1, (-1, words)) > 0

    def prefix_tree(self) -> tuple[Tensor, Tensor, Tensor]:
        """All P distinct beginnings of phrases, so that one pass decodes every class.

        Returns each prefix's last word ``[P]``, a ``[P, P]`` mask that is true where the column
        begins the row, and the prefix that precedes each step of each phrase ``[C, S]``.
        """
        nodes: dict[tuple[int, ...], int] = {}
        paths = [
            [nodes.setdefault((BOS, *phrase[:step]), len(nodes)) for step in range(len(phrase))]
            for phrase in self.phrases
        ]
        sees = torch.zeros(len(nodes), len(nodes), dtype=torch.bool)
        for path in paths:
            for step, node in enumerate(path):
                sees[node, path[: step + 1]] = True
        last = torch.tensor([prefix[-1] for prefix in nodes])
        return last, sees, pad_sequence([torch.tensor(path) for path in paths], True)
