"""Make sure that a test set is new to the run."""

import numpy as np
import torch

from gmagen import audio
from gmagen.corpora.checks import Checked, shared_audio
from gmagen.quality.copies import fingerprint
from gmagen.stages.corpus import Corpus

# Above what two takes of one sentence by one speaker reach, and below a lossy re-encoding.
_SAME_RECORDING = 0.985
_SAME_LENGTH_S = 0.1


def leaks(test: list[Checked], corpus: Corpus, others: dict[str, list[Checked]]) -> list[str]:
    """The test clips that some arm would learn from, even in another format or at another level."""
    known = corpus.train + corpus.dev + corpus.extra
    names = [f"{clip.split} clip {clip.utterance.id}" for clip in known]
    prints = torch.stack([clip.fingerprint for clip in known]).float().numpy()
    seconds = np.array([clip.seconds for clip in known])
    digests = {clip.audio_digest: clip.utterance.place for arm in others.values() for clip in arm}
    digests |= {clip.audio_digest: name for clip, name in zip(known, names, strict=True)}
    for clip in test:
        samples = audio.read_speech(clip.utterance.audio)
        as_long = abs(seconds - len(samples) / audio.RATE_HZ) <= _SAME_LENGTH_S
        similarity = prints @ fingerprint(samples) * as_long
        if similarity.max() > _SAME_RECORDING:
            digests.setdefault(clip.audio_digest, names[similarity.argmax()])
    return shared_audio(test, digests)


def shared_speakers(test: list[Checked], corpus: Corpus) -> list[str] | None:
    """None if either side names no speakers."""
    tested = {clip.utterance.speaker for clip in test if clip.utterance.speaker}
    known = {c.utterance.speaker for c in corpus.train + corpus.dev if c.utterance.speaker}
    return sorted(tested & known) if tested and known else None
