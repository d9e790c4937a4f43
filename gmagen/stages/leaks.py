"""Make sure that a test set is new to the run."""

import torch

from gmagen import audio
from gmagen.corpora.checks import Checked, shared_audio
from gmagen.quality.copies import fingerprint, is_same_recording
from gmagen.stages.corpus import Corpus

_WORTH_COMPARING = 0.9  # fingerprint similarity


def leaks(test: list[Checked], corpus: Corpus, others: dict[str, list[Checked]]) -> list[str]:
    """The test clips that some arm would learn from, even in another format or at another level."""
    known = corpus.train + corpus.dev + corpus.extra
    names = [f"{clip.split} clip {clip.utterance.id}" for clip in known]
    prints = torch.stack([clip.fingerprint for clip in known]).float().numpy()
    digests = {clip.audio_digest: clip.utterance.place for arm in others.values() for clip in arm}
    digests |= {clip.audio_digest: name for clip, name in zip(known, names, strict=True)}
    for clip in test:
        samples = audio.read_speech(clip.utterance.audio)
        similarity = prints @ fingerprint(samples)
        nearest = similarity.argmax()
        if similarity[nearest] > _WORTH_COMPARING and is_same_recording(
            samples, audio.read_speech(known[nearest].utterance.audio)
        ):
            digests.setdefault(clip.audio_digest, names[nearest])
    return shared_audio(test, digests)


def shared_speakers(test: list[Checked], corpus: Corpus) -> list[str] | None:
    """None if either side names no speakers."""
    tested = {clip.utterance.speaker for clip in test if clip.utterance.speaker}
    known = {c.utterance.speaker for c in corpus.train + corpus.dev if c.utterance.speaker}
    return sorted(tested & known) if tested and known else None
