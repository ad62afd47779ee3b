"""The word decoder: causality, the word mask, phrase scores and the growing vocabulary."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from histocl.data.classes import NO_CLASS, Classes
from histocl.methods.networks.decoder import Attention
from histocl.methods.networks.word_head import BOS, EOS, Vocabulary, WordHead
from histocl.methods.settings import NetworkSettings

LUNG = Classes().extended("lung", ["adenocarcinoma", "squamous cell carcinoma"])
BOTH = LUNG.extended("cervix", ["adenocarcinoma", "small cell carcinoma"])
REAL = torch.ones(1, 7, dtype=torch.bool)


def make_head(**changes):
    head = WordHead(NetworkSettings(width=16, heads=2, decoder_layers=2, **changes))
    for classes in (LUNG, BOTH):
        head.grow(classes)
        head.prepare()
    return head.eval()


def next_logits(head, tiles, said):
    return head.output(head.decode(torch.tensor([[BOS, *said]]), tiles, REAL, None))[0, -1]


def favour(head, word):
    """Make the head prefer a word at every step."""
    bias = torch.cat([block.bias for block in head.output.blocks]).detach()
    bias[head.vocabulary.words.index(word)] += 50
    for block, part in zip(
        head.output.blocks, bias.split([b.out_features for b in head.output.blocks]), strict=True
    ):
        block.bias.data = part


@pytest.mark.parametrize("tiles", [3, 500], ids=["tiles projected", "words projected"])
def test_attention_matches_pytorch(tiles):
    ours, peer = Attention(16, 2), nn.MultiheadAttention(16, 2, batch_first=True)
    peer.in_proj_weight.data = torch.cat([ours.query.weight, ours.key.weight, ours.value.weight])
    peer.in_proj_bias.data[:16] = ours.query.bias
    peer.out_proj.load_state_dict(ours.out.state_dict())
    words, source = torch.randn(2, 4, 16), torch.randn(2, tiles, 16)
    mask = torch.arange(tiles) < torch.tensor([[tiles], [2]])
    shares = peer(words, source, source, key_padding_mask=~mask)[1]
    torch.testing.assert_close(ours.weights(words, source, mask[:, None]), shares)
    torch.testing.assert_close(
        ours(words, source, mask[:, None]), peer(words, source, source, ~mask)[0]
    )


def test_a_later_word_never_changes_an_earlier_state():
    head, tiles = make_head(), torch.randn(1, 7, 16)
    one, other = (head.decode(torch.tensor([[BOS, 2, w, 4]]), tiles, REAL, None) for w in (3, 5))
    assert torch.equal(one[:, :2], other[:, :2])
    assert not torch.allclose(one[:, 3], other[:, 3])


def test_words_keep_their_numbers_and_shared_words_are_not_repeated():
    first = ["<BOS>", "<EOS>", "lung", "adenocarcinoma", "squamous", "cell", "carcinoma"]
    assert Vocabulary(LUNG, True).words == first
    assert Vocabulary(BOTH, True).words == [*first, "cervix", "small"]
    assert Vocabulary(BOTH, True).phrases[2] == (7, 3, EOS)
    assert Vocabulary(BOTH, False).phrases[0] == Vocabulary(BOTH, False).phrases[2]


def test_words_of_interest_are_the_tasks_own():
    vocabulary = Vocabulary(BOTH, True)
    allowed = vocabulary.of_interest(BOTH.mask(1)).tolist()
    words = {word for word, free in zip(vocabulary.words, allowed, strict=True) if free}
    assert words == {"cervix", "adenocarcinoma", "small", "cell", "carcinoma", "<EOS>"}


@pytest.mark.parametrize("task", [None, 0, 1])
def test_scores_match_decoding_each_phrase_step_by_step(task):
    head, tiles = make_head(), torch.randn(1, 7, 16)
    phrases = head.vocabulary.phrases
    in_play = phrases if task is None else [phrases[c] for c in BOTH.members(task)]
    expected = torch.zeros(4)
    for phrase in in_play:
        chance = 1.0
        for step, word in enumerate(phrase):
            rivals = sorted({p[step] for p in in_play if p[:step] == phrase[:step]})
            chance *= next_logits(head, tiles, phrase[:step])[rivals].softmax(0)[rivals.index(word)]
        expected[phrases.index(phrase)] = chance
    found = head(tiles, REAL).scores(None if task is None else BOTH.mask(task))
    torch.testing.assert_close(found[0].exp(), expected)


def test_the_loss_is_the_teacher_forced_cross_entropy():
    head, tiles = make_head(), torch.randn(1, 7, 16)
    for label, phrase in enumerate(head.vocabulary.phrases):
        logits = torch.stack([next_logits(head, tiles, phrase[:s]) for s in range(len(phrase))])
        expected = F.cross_entropy(logits, torch.tensor(phrase), reduction="sum")
        torch.testing.assert_close(head(tiles, REAL).loss(torch.tensor([label])), expected)


@pytest.mark.parametrize("masked", [True, False])
def test_the_word_mask_keeps_another_tasks_word_out(masked):
    head = make_head(word_mask=masked)
    favour(head, "lung")
    cervix = head(torch.randn(1, 7, 16), REAL).scores(BOTH.mask(1))[0, 2:].exp().sum()
    assert cervix.item() == pytest.approx(1 if masked else 0, abs=1e-6)


def test_greedy_decoding_that_spells_no_class_is_no_answer():
    head = make_head(decoding="greedy")
    favour(head, "cell")
    output = head(torch.randn(1, 7, 16), REAL)
    assert output.choices(output.scores()).tolist() == [NO_CLASS]


@pytest.mark.parametrize("masked", [True, False])
@pytest.mark.parametrize("phrases", ["task-and-label", "label"])
def test_greedy_decoding_spells_what_was_taught(phrases, masked):
    head = make_head(decoding="greedy", phrases=phrases, word_mask=masked)
    tiles, labels, mask = torch.randn(4, 7, 16), torch.arange(4), REAL.expand(4, -1)
    optimiser = torch.optim.Adam(head.parameters(), 1e-2)
    for _ in range(80):
        optimiser.zero_grad()
        head(tiles, mask).loss(labels).backward()
        optimiser.step()
    output, told = head(tiles, mask), torch.stack([BOTH.mask(t) for t in BOTH.task_of])
    assert output.choices(output.scores(told), told).tolist() == [0, 1, 2, 3]


def test_word_vectors_come_from_the_text_encoder_and_stay_fixed(text_encoder):
    one, other = make_head(text_encoder=text_encoder), make_head(text_encoder=text_encoder)
    vectors = torch.cat(list(one.vectors))
    assert torch.equal(vectors, torch.cat(list(other.vectors)))
    assert not torch.allclose(vectors[2], vectors[3])
    assert not any(block.requires_grad for block in one.vectors)
    assert all(block.requires_grad for block in make_head().vectors)
