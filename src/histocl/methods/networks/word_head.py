"""The head that spells a diagnosis word by word (COSFormer, Eqs. 4 and 6-8)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from histocl.data.classes import NO_CLASS, Classes
from histocl.methods.networks.base import GrowingLinear, Output, masked_log_softmax
from histocl.methods.networks.decoder import DecoderLayer, positions
from histocl.methods.networks.text import word_vectors
from histocl.methods.settings import NetworkSettings

BOS, EOS = 0, 1
_MARKERS = ["<BOS>", "<EOS>"]  # upper case, so no case-folded word can equal them
_IMPOSSIBLE = -1e9  # finite, since no word at all may follow a prefix that is out of play


class Vocabulary:
    """Words in order of first use, and each class's phrase as word numbers ending in `EOS`."""

    def __init__(self, classes: Classes, with_task: bool) -> None:
        numbers = {word: number for number, word in enumerate(_MARKERS)}
        self.phrases: list[tuple[int, ...]] = []
        for task, label in classes.pairs:
            # The task's name is one word, or "a b / c" and "a / b c" would share a phrase.
            words = ([task.casefold()] if with_task else []) + label.casefold().split()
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


class WordHead(nn.Module):
    """A causal decoder over a growing vocabulary.

    With a text encoder, word vectors are fixed and a learned layer adapts them; without one, they
    are learned.
    """

    def __init__(self, settings: NetworkSettings) -> None:
        super().__init__()
        self.settings = s = settings
        self.vocabulary = Vocabulary(Classes(), with_task=True)
        self.vectors = nn.ParameterList()
        self.adapter = nn.Linear(s.width, s.width) if s.text_encoder else nn.Identity()
        self.layers = nn.ModuleList(
            DecoderLayer(s.width, s.heads, s.feedforward, s.dropout)
            for _ in range(s.decoder_layers)
        )
        self.output = GrowingLinear(s.width)
        self._new_words: list[str] = []

    def grow(self, classes: Classes) -> None:
        """Append a vector and an output for each new word."""
        self.vocabulary = Vocabulary(classes, self.settings.phrases == "task-and-label")
        self._new_words = self.vocabulary.words[self.output.outputs :]
        if self._new_words:
            block = torch.randn(len(self._new_words), self.settings.width)
            self.vectors.append(nn.Parameter(block, not self.settings.text_encoder))
            self.output.grow(len(self.vocabulary.words))

    def prepare(self) -> None:
        """Fill the newest words' vectors from the text encoder."""
        if self.settings.text_encoder and self._new_words:
            found = word_vectors(self.settings.text_encoder, self._new_words, self.settings.width)
            self.vectors[-1].data.copy_(found)

    def forward(self, tiles: Tensor, mask: Tensor) -> Output:
        """Encoded tiles ``[B, N, W]`` and their mask ``[B, N]``; decoding happens on demand."""
        return WordOutput(self, tiles, mask)

    def decode(
        self,
        words: Tensor,
        tiles: Tensor,
        mask: Tensor,
        sees: Tensor | None,
        attention: list[Tensor] | None = None,
    ) -> Tensor:
        """States ``[B, L, W]`` after the words ``[B, L]``; causal unless ``sees`` is given."""
        if sees is None:
            sees = torch.ones(words.shape[1], words.shape[1], device=words.device).tril().bool()
        states = self.adapter(F.embedding(words, torch.cat(list(self.vectors))))
        states = states + positions(sees.sum(1) - 1, self.settings.width)
        for layer in self.layers:
            states = layer(states, sees, tiles, mask, attention)
        return states


class WordOutput(Output):
    """Encoded bags, which every question below decodes without encoding them again."""

    def __init__(self, head: WordHead, tiles: Tensor, mask: Tensor) -> None:
        self._head, self._tiles, self._mask = head, tiles, mask
        self._vocabulary = head.vocabulary
        self._targets = head.vocabulary.targets().to(tiles.device)
        self._taught: tuple[Tensor, Tensor] | None = None

    def features(self) -> Tensor:
        return self._head.decode(self._start(), self._tiles, self._mask, None)[:, 0].float()

    def scores(self, allowed: Tensor | None = None) -> Tensor:
        last, sees, paths = (t.to(self._tiles.device) for t in self._vocabulary.prefix_tree())
        logits = self._next_words(last.expand(len(self._tiles), -1), sees)
        allowed = allowed if self._head.settings.word_mask else None
        # Only words that go on to a class in play compete, so a long phrase is not penalised.
        possible = self._vocabulary.continuations(paths.cpu(), allowed).to(logits.device)
        steps = logits.masked_fill(~possible, _IMPOSSIBLE).log_softmax(-1)[:, paths, self._targets]
        return masked_log_softmax(steps.masked_fill(self._targets == BOS, 0).sum(-1), allowed)

    def losses(self, labels: Tensor, allowed: Tensor | None = None) -> Tensor:
        logits, _ = self.logits(labels)
        targets = self._targets[labels]
        steps = self._log_probabilities(logits, allowed).gather(2, targets[..., None])[..., 0]
        return -steps.masked_fill(targets == BOS, 0).sum(1)

    def logits(self, labels: Tensor) -> tuple[Tensor, Tensor]:
        targets = self._targets[labels]
        # Replay asks for the loss and the logits of the same labels: decode them once.
        if self._taught is None or self._taught[0] is not labels:
            self._taught = labels, self._next_words(torch.cat([self._start(), targets[:, :-1]], 1))
        return self._taught[1], (targets != BOS).sum(1)

    def choices(self, scores: Tensor, allowed: Tensor | None = None) -> Tensor:
        if self._head.settings.decoding == "score":
            return super().choices(scores, allowed)
        said = self._start()
        for _ in range(self._targets.shape[1]):
            following = self._log_probabilities(self._next_words(said)[:, -1:], allowed).argmax(-1)
            said = torch.cat([said, following], dim=1)
        said = said[:, 1:]
        said = said.masked_fill(F.pad((said == EOS).cumsum(1), (1, -1)) > 0, BOS)
        # Bare labels let classes share a phrase; a told task then picks among them.
        matches = (said[:, None] == self._targets).all(-1) & scores.isfinite()
        ranks = matches.int()
        if allowed is not None:
            ranks += matches & allowed.to(matches.device)
        return ranks.argmax(1).where(matches.any(1), NO_CLASS)

    def attention(self, labels: Tensor) -> Tensor:
        if self.shares is not None:  # the decoder sees the pooled bag alone
            return self.shares
        targets = self._targets[labels]
        layers: list[Tensor] = []
        words = torch.cat([self._start(), targets[:, :-1]], 1)
        self._head.decode(words, self._tiles, self._mask, None, layers)
        # Only a step at which a class leaves the others' phrases decides anything.
        agree = (targets[:, None] == self._targets).cumprod(-1).sum(1)
        steps = (F.pad(agree, (1, -1), value=len(self._targets)) > agree).float()
        steps = F.normalize(steps + 1e-9 * (targets != BOS), p=1)
        return torch.einsum("bl,bln->bn", steps, torch.stack(layers).mean(0)).float()

    def _start(self) -> Tensor:
        return self._targets.new_full((len(self._tiles), 1), BOS)

    def _next_words(self, words: Tensor, sees: Tensor | None = None) -> Tensor:
        """Eq. 7: ``[B, L, V]`` logits of the word after each of ``[B, L]``."""
        return self._head.output(self._head.decode(words, self._tiles, self._mask, sees)).float()

    def _log_probabilities(self, logits: Tensor, allowed: Tensor | None) -> Tensor:
        if allowed is None or not self._head.settings.word_mask:
            return masked_log_softmax(logits, None)
        return masked_log_softmax(logits, self._vocabulary.of_interest(allowed)[..., None, :])
