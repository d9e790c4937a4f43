"""Speech2C: before it learns any label, a listener learns to write a clip's reduced tokens."""

import random
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from gmagen.models.learner import BATCH, LEARNING_RATE
from gmagen.models.listener import IGNORED, Listener, label_loss
from gmagen.models.training import fit, mean_loss
from gmagen.models.vocabulary import END, UNKNOWN, Vocabulary
from gmagen.tokens.streams import reduce_repeats

_HELD_OUT_EVERY, _MOST_HELD_OUT = 10, 128
_PER_TOKEN = ("spot.", "embed.", "found.", "write.2.")


def pretrain(
    title: str,
    listener: Listener,
    clips: Sequence[Tensor],
    semantic: list[Tensor],
    steps: int,
    rng: random.Random,
    folder: Path | None = None,
) -> list[float]:
    """`listener` keeps every layer but those that are tied to tokens. Gives the held-out losses."""
    units = torch.cat(semantic).long().unique()
    writer = Listener(
        Vocabulary(["end", "unknown", *map(str, units.tolist())]), clips[0].shape[1], max_tokens=0
    ).to(listener.device)
    numbers = (torch.searchsorted(units, reduce_repeats(x).long()) + UNKNOWN + 1 for x in semantic)
    targets = [torch.cat([row, torch.tensor([END])]) for row in numbers]
    held_out = list(range(0, len(clips), _HELD_OUT_EVERY)[:_MOST_HELD_OUT])
    taught = sorted({*range(len(clips))} - {*held_out}) or held_out

    def loss(places: list[int]) -> Tensor:
        sound = writer.sound([clips[at] for at in places])
        wanted = pad_sequence([targets[at] for at in places], True, IGNORED).to(writer.device)
        return label_loss(sound, writer.forced(sound, wanted), wanted) / (wanted != IGNORED).sum()

    record = fit(
        title,
        writer,
        lambda _: loss(rng.choices(taught, k=BATCH)),
        lambda: mean_loss(loss, held_out, BATCH),
        steps,
        LEARNING_RATE,
        rng=rng,
        folder=folder,
    )
    shared = {name: x for name, x in writer.state_dict().items() if not name.startswith(_PER_TOKEN)}
    listener.load_state_dict(shared, strict=False)
    return [point["dev_error"] for point in record["curve"]]
