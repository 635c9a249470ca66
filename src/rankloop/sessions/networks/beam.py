"""Beam search."""

import torch
from torch import Tensor, nn

from rankloop.sessions.networks.batches import QUERY_WORDS
from rankloop.sessions.networks.designs.decoder import Decoder, Prompt
from rankloop.sessions.networks.vocabulary import END, PAD, START, UNKNOWN

# Below this, a choice is one that the decoder cannot make.
_IMPOSSIBLE = -40.0


def beam_search(
    decoder: Decoder, embedding: nn.Module, prompt: Prompt, width: int, longest: int = QUERY_WORDS
) -> tuple[Tensor, Tensor]:
    """For each prompt, `width` rows of choices and their log-probabilities, the likeliest first.

    A row that did not reach its end has minus infinity.
    """
    count, device = len(prompt.start), prompt.start.device
    owners = torch.arange(count, device=device).repeat_interleave(width)
    prompt, state = prompt[owners], None
    totals = torch.full((count, width), -torch.inf, device=device)
    totals[:, 0] = 0
    ids = torch.full_like(owners, START)
    written, has_ended = (
        owners.new_empty(len(owners), 0),
        torch.zeros_like(owners, dtype=torch.bool),
    )
    for step in range(longest + 1):
        chances, state = decoder(prompt, embedding(ids[:, None]), state)
        chances = chances[:, 0].masked_fill(chances[:, 0] < _IMPOSSIBLE, -torch.inf)
        chances[:, [PAD, UNKNOWN, START, *[END] * (step == 0)]] = -torch.inf
        chances[has_ended] = -torch.inf
        chances[has_ended, END] = 0
        totals, best = (totals.view(-1, 1) + chances).view(count, -1).topk(width)
        parents = owners * width + best.flatten() // chances.shape[1]
        ids = choices = best.flatten() % chances.shape[1]
        written = torch.cat((written[parents], choices[:, None]), 1)
        state, has_ended = (state[0][:, parents], state[1][:, parents]), choices == END
        if (has_ended | totals.flatten().isinf()).all():
            break
        if prompt.source is not None:
            copied = prompt.source.ids.gather(1, (choices - decoder.outputs).clamp(min=0)[:, None])
            ids = torch.where(choices < decoder.outputs, choices, copied[:, 0])
    return written.view(count, width, -1), totals.masked_fill(
        ~has_ended.view_as(totals), -torch.inf
    )
