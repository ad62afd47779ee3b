"""COSFormer as one would first write it: `nystrom-attention`, `nn.MultiheadAttention`, float32."""

import copy

import torch
from nystrom_attention import NystromAttention
from torch import Tensor, nn

from histocl.base.runtime import Runtime
from histocl.data.classes import Classes
from histocl.methods.catalogue import build_learner, resolve_settings
from histocl.methods.gradient import GradientLearner
from histocl.methods.networks.decoder import Attention, positions
from histocl.methods.networks.nystrom import EncoderLayer
from histocl.methods.networks.word_head import BOS

TILES, WIDTH, TASKS = 8192, 1024, 6


def paper_learner(precision: str, device: str = "auto") -> GradientLearner:
    """histocl's COSFormer at the paper's size, with random weights and six tasks of two classes."""
    settings = resolve_settings("cosformer", "paper", {"network.text_encoder": None})
    learner = build_learner("cosformer", settings, WIDTH, 0, Runtime.choose(device, precision))
    learner.grow(Classes(tuple((f"task{n}", label) for n in range(TASKS) for label in "ab")))
    torch.manual_seed(0)
    for expert in learner.network.projection.experts:
        nn.init.normal_(expert, std=0.01)
    learner.network.projection.train_only([TASKS - 1])
    return learner


class PlainCosformer(nn.Module):
    """The same function as the learner's network, with copies of its weights."""

    def __init__(self, learner: GradientLearner) -> None:
        super().__init__()
        network = copy.deepcopy(learner.network)
        self.experts, self.head = network.projection, network.head
        self.encoder = nn.ModuleList(_nystrom(layer) for layer in network.layers)
        self.norms = nn.ModuleList(layer.norm for layer in network.layers)
        for layer in self.head.layers:
            layer.own, layer.cross = _multihead(layer.own), _multihead(layer.cross)
        self.device = learner.runtime.device
        self.to(self.device)

    def encode(self, bag: Tensor) -> Tensor:
        """``[N, D]`` to ``[1, N, W]``."""
        e, bag = self.experts, bag.to(self.device)
        shares = e.router(e.router_hidden(bag).relu()).softmax(-1).mean(0)
        advice = sum(share * expert for share, expert in zip(shares, e.experts, strict=True))
        x = (bag @ (e.generalist + advice))[None]
        for attention, norm in zip(self.encoder, self.norms, strict=True):
            x = x + norm(attention(x))
        return x

    def decode(self, words: Tensor, tiles: Tensor) -> Tensor:
        """``[L]`` words to the ``[L, V]`` logits of the next ones."""
        steps = torch.arange(len(words), device=self.device)
        x = torch.cat(list(self.head.vectors))[words][None] + positions(steps, tiles.shape[-1])
        for layer in self.head.layers:
            own, _ = layer.own(x, x, x, attn_mask=steps[:, None] < steps, need_weights=False)
            x = x + layer.own_norm(own)
            x = x + layer.cross_norm(layer.cross(x, tiles, tiles, need_weights=False)[0])
            x = layer.feedforward(x)
        return self.head.output(x)[0]

    def phrase(self, label: int) -> Tensor:
        """``[1 + S]``: the start marker, then the class's words."""
        return torch.tensor([BOS, *self.head.vocabulary.phrases[label]], device=self.device)

    @torch.no_grad()
    def predict(self, bag: Tensor) -> list[int]:
        """Encode once, then spell a phrase greedily."""
        tiles, said = self.encode(bag), self.phrase(0)[:1]
        for _ in self.phrase(0)[1:]:
            said = torch.cat([said, self.decode(said, tiles)[-1:].argmax(1)])
        return said.tolist()


def _nystrom(layer: EncoderLayer) -> NystromAttention:
    ours = layer.attention
    width = ours.out.out_features
    peer = NystromAttention(width, width // ours.heads, ours.heads, ours.landmarks)
    peer.to_qkv, peer.to_out = ours.qkv, ours.out
    peer.res_conv.weight.data = ours.kernel.data[:, None, :, None].clone()
    return peer


def _multihead(ours: Attention) -> nn.MultiheadAttention:
    width = ours.out.out_features
    peer = nn.MultiheadAttention(width, ours.heads, batch_first=True).to(ours.out.weight.device)
    peer.in_proj_weight.data = torch.cat([ours.query.weight, ours.key.weight, ours.value.weight])
    peer.in_proj_bias.data[:width] = ours.query.bias.data
    peer.out_proj.load_state_dict(ours.out.state_dict())
    return peer
