"""The slide network: a projection, a body and a head, each chosen by a setting."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from histocl.base.runtime import to_device
from histocl.data.classes import Classes
from histocl.data.examples import Update, random_tiles
from histocl.methods.networks.base import LinearHead, Network, Output
from histocl.methods.networks.consultation import ExpertConsultation
from histocl.methods.networks.nystrom import EncoderLayer, NystromAttention
from histocl.methods.networks.standardiser import Standardiser
from histocl.methods.networks.text import load_text_model
from histocl.methods.networks.word_head import WordHead
from histocl.methods.settings import NetworkSettings

_PADDING_PER_GROUP = 300  # padded tiles that cost about as much as one more pass


class BagNetwork(Network):
    """Classifies ``[N, D]`` bags. With experts and the word head, this is COSFormer's network.

    The body is the Nystrom encoder, or else ABMIL: a ReLU, then pooling by gated attention.
    """

    def __init__(self, settings: NetworkSettings, inputs: int, max_tiles: int) -> None:
        super().__init__()
        self.settings = s = settings
        self.width, self.max_tiles = s.width, max_tiles
        self.standardiser = Standardiser(inputs)
        self.projection = (
            ExpertConsultation(inputs, s.width, s.gamma, s.beta)
            if s.projection == "experts"
            else nn.Linear(inputs, s.width)
        )
        self.layers = nn.ModuleList(
            EncoderLayer(NystromAttention(s.width, s.heads, s.landmarks, s.exact_tiles), s.dropout)
            for _ in range(s.encoder_layers if s.body == "transformer" else 0)
        )
        self.pooling = AttentionPooling(s.width) if s.body == "abmil" else None
        self.head = WordHead(s) if s.head == "words" else LinearHead(s.width, s.head == "per-task")

    def fetch(self) -> None:
        if self.settings.text_encoder and isinstance(self.head, WordHead):
            load_text_model(self.settings.text_encoder)

    def grow(self, classes: Classes) -> None:
        if isinstance(self.projection, ExpertConsultation):
            self.projection.grow(len(classes.tasks))
        self.head.grow(classes)

    def prepare(self, update: Update, first: bool) -> None:
        if first and self.settings.standardise:
            self.standardiser.fit(self.sample(example.load()) for example in update.train)
        if isinstance(self.projection, ExpertConsultation):
            self.projection.train_only(update.tasks)
        if isinstance(self.head, WordHead):
            self.head.prepare()

    def sample(self, item: Tensor) -> Tensor:
        return random_tiles(item, self.max_tiles)

    def forward(self, inputs: Sequence[Tensor], tasks: Tensor | None = None) -> Output:
        if self.training:
            kept = 1 - self.settings.tile_dropout
            inputs = [random_tiles(bag, max(1, round(kept * len(bag)))) for bag in inputs]
        device = self.standardiser.mean.device
        lengths = [len(bag) for bag in inputs]
        mask = (torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]).to(device)
        hint = tasks if self.settings.task_hint else None
        groups = list(self._groups(lengths))
        order = torch.tensor([number for group in groups for number in group], device=device)
        masks = [mask[group, : lengths[group[0]]] for group in groups]
        parts = [
            self._encode(
                [inputs[number] for number in group],
                real,
                None if hint is None else hint[group].to(device),
            )
            for group, real in zip(groups, masks, strict=True)
        ]
        if self.pooling is None:
            return self.head(_joined(parts, order), mask)
        pooled, shares = zip(*map(self.pooling, parts, masks), strict=True)
        output: Output = self.head(_joined(pooled, order), mask[:, :1])
        output.shares = _joined(shares, order)[..., 0]
        return output

    def _encode(self, bags: list[Tensor], mask: Tensor, tasks: Tensor | None) -> Tensor:
        """B bags to ``[B, N, W]``."""
        x = to_device(pad_sequence(bags, True) if bags[1:] else bags[0][None], mask.device)
        if self.settings.standardise:
            x = self.standardiser(x)
        if self.training and self.settings.slide_noise:
            x = x + self.standardiser.slide_shifts(len(x), self.settings.slide_noise)
        if isinstance(self.projection, ExpertConsultation):
            x = self.projection(x, mask, tasks)
        else:
            x = self.projection(x)
        if self.pooling is not None:
            return F.dropout(x.relu(), self.settings.dropout, self.training)
        for layer in self.layers:
            x = layer(x, mask)
        return x

    def _groups(self, lengths: list[int]) -> Iterator[list[int]]:
        """Bags of similar length go together; one that needs landmarks goes alone, unpadded."""
        exact = max(self.settings.exact_tiles, self.settings.landmarks)
        group: list[int] = []
        padding = 0
        for index in sorted(range(len(lengths)), key=lambda i: -lengths[i]):
            if group:
                padding += lengths[group[0]] - lengths[index]
                if lengths[group[0]] > exact or padding > _PADDING_PER_GROUP:
                    yield group
                    group, padding = [], 0
            group.append(index)
        yield group


def _joined(parts: Sequence[Tensor], order: Tensor) -> Tensor:
    """The groups' ``[B, N, W]``, padded to the first and longest, back in the inputs' order."""
    if len(order) == 1:  # spares a long bag three copies
        return parts[0]
    padded = [F.pad(part, (0, 0, 0, parts[0].shape[1] - part.shape[1])) for part in parts]
    return torch.cat(padded).index_select(0, order.argsort())


class AttentionPooling(nn.Module):
    """A tile h has the share softmax(w . (tanh(V h) * sigmoid(U h))) of its bag."""

    def __init__(self, width: int) -> None:
        super().__init__()
        hidden = max(1, width // 2)
        self.gates = nn.Linear(width, 2 * hidden)
        self.score = nn.Linear(hidden, 1, bias=False)

    def forward(self, tiles: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """``[B, N, W]``, real where ``mask`` is true, to ``[B, 1, W]`` and shares ``[B, N, 1]``."""
        content, gate = self.gates(tiles).chunk(2, -1)
        logits = self.score(content.tanh() * gate.sigmoid()).float()
        shares = logits.masked_fill(~mask[..., None], -torch.inf).softmax(1)
        return shares.mT @ tiles, shares
