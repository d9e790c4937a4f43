"""A run's two LMs, joined into one step from labels to audio."""

import random
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

import torch

from gmagen import ui
from gmagen.errors import GmagenError
from gmagen.files import derive_seed
from gmagen.hardware import choose_device, memory_advice, rows_that_fit
from gmagen.models.codec_lm import CodecLM, Prompt
from gmagen.models.generation import ScriptWriter
from gmagen.models.l2t import LabelToToken
from gmagen.models.memory import Memory
from gmagen.models.phrasebook import Group, Phrasebook
from gmagen.models.script import Script, meaning
from gmagen.models.search import Reading, Search
from gmagen.models.t2a import TokenToAudio
from gmagen.records import Label
from gmagen.stages.balance import Membership
from gmagen.stages.corpus import Corpus
from gmagen.stages.train_t2a import kind_of
from gmagen.stages.voicing import Generated, Voicing, polish
from gmagen.store import L2T, T2A, Run
from gmagen.tokens.codec import load_tokenizer
from gmagen.tokens.streams import reduce_repeats


class Generator:
    def __init__(self, run: Run, corpus: Corpus, members: Sequence[Membership] = ()) -> None:
        device = choose_device(run.settings.device)
        l2t = LabelToToken.load(run.path(L2T), device)
        writer = ScriptWriter(l2t, run.settings.synthesis.temperature)
        chain = _PlainChain if kind_of(run.path(T2A)) == "plain" else _CopyingChain
        self._chain = chain(run, corpus, writer)
        numbers = {clip_id: number for number, clip_id in enumerate(self._chain.clip_ids)}
        self._groups: dict[str, set[int]] = defaultdict(set)
        for member in members:
            if member.id in numbers:
                self._groups[member.group].add(numbers[member.id])
        if members and not self._groups:
            raise GmagenError(
                "This token-to-audio LM copies another run's clips, so its voices cannot be "
                "balanced. Pass it to `gmagen train-t2a --from` instead."
            )
        self._batch_size = rows_that_fit(device, l2t.row_bytes, run.settings.synthesis.batch_size)

    @memory_advice("Not even one clip fits. Set l2t.precision: 4bit, or use a smaller model.")
    def generate(self, labels: list[Label], seeds: list[int]) -> list[Generated]:
        clips: list[Generated] = []
        choices = [self._groups[name] for name in sorted(self._groups)] or [set()]
        groups: list[Group] = [choices[derive_seed(seed, "group") % len(choices)] for seed in seeds]
        while len(clips) < len(labels):
            batch = slice(len(clips), len(clips) + self._batch_size)
            try:
                clips += self._chain.generate(labels[batch], seeds[batch], groups[batch])
            except torch.OutOfMemoryError:
                if len(labels[batch]) == 1:
                    raise
                self._batch_size = len(labels[batch]) // 2
                ui.note(f"The GPU ran out of memory. Going on {self._batch_size} clips at a time.")
        return clips


class _CopyingChain:
    def __init__(self, run: Run, corpus: Corpus, writer: ScriptWriter) -> None:
        self._settings, self._writer = run.settings.synthesis, writer
        self._has_spans = writer.model.spec.spans
        if not self._has_spans and writer.model.spec.max_carrier_pieces == 1:
            raise GmagenError(
                "This label-to-token LM was trained for a plain token-to-audio LM, so it writes no "
                "pieces to copy. Run `gmagen train-l2t` again, or set t2a.kind: plain."
            )
        memory = Memory.load(run.path(T2A))
        t2a = TokenToAudio.load(run.path(T2A), memory)
        self._search = Search(t2a, memory, run.settings.t2a.doubtful_share)
        self._book = Phrasebook(memory) if self._has_spans else None
        self._voicing = Voicing(run.settings, self._search, corpus)
        self.clip_ids = memory.clip_ids

    def generate(
        self, labels: list[Label], seeds: list[int], groups: list[Group]
    ) -> list[Generated]:
        written = zip(self._write_tokens(labels, seeds, groups), seeds, groups, strict=True)
        return [self._voice(*pair, seed, group) for pair, seed, group in written]

    def _voice(self, script: Script, reading: Reading, seed: int, group: Group) -> Generated:
        clip = self._voicing.voice(script, reading, seed, group)
        if self._has_spans:
            return clip
        return replace(clip, misread_pieces=self._misread(script, reading), slot_bounds=None)

    def _misread(self, script: Script, reading: Reading) -> int:
        if self._has_spans:
            return self._search.misread(script, reading)
        # No piece is meant to be any one word, so count the words that are missing or extra.
        label = script.label
        heard = Counter(self._search.memory.meanings[at] for at in reading.meanings.tolist())
        heard.subtract(meaning(label.intent, word) for slot in label.slots for word in slot.words)
        del heard[meaning(label.intent, "")]
        return sum(map(abs, heard.values()))

    def _write_tokens(
        self, labels: list[Label], seeds: list[int], groups: list[Group]
    ) -> list[tuple[Script, Reading]]:
        """Draw again where the tokens would be voiced as other words: it is cheap before audio."""
        best: dict[int, tuple[Script, Reading]] = {}
        fewest: dict[int, int] = {}
        todo = list(range(len(labels)))
        for attempt in range(self._settings.attempts):
            scripts = self._writer.write(
                [labels[i] for i in todo],
                [derive_seed(seeds[i], attempt) for i in todo],
                self._book,
                [groups[i] for i in todo],
            )
            for i, script, reading in zip(todo, scripts, self._search.read(scripts), strict=True):
                misread = self._misread(script, reading)
                if i not in best or misread < fewest[i]:
                    best[i], fewest[i] = (script, reading), misread
            todo = [i for i in todo if fewest[i]]
            if not todo:
                break
        return [best[i] for i in range(len(labels))]


class _PlainChain:
    def __init__(self, run: Run, corpus: Corpus, writer: ScriptWriter) -> None:
        self._settings, self._writer, device = run.settings, writer, writer.model.device
        self._corpus = corpus
        self._model = CodecLM.load(run.path(T2A)).to(device)
        self._tokenizer = load_tokenizer(run.settings.tokenizer.codec, device)
        vary_source = run.settings.strategies.vary_source
        self._sources = corpus.material if vary_source else corpus.material[:1]
        self.clip_ids = [clip.utterance.id for clip in self._sources]

    def generate(
        self, labels: list[Label], seeds: list[int], groups: list[Group]
    ) -> list[Generated]:
        sources = [
            self._sources[random.Random(seed).choice(sorted(group) or range(len(self._sources)))]
            for seed, group in zip(seeds, groups, strict=True)
        ]
        scripts = self._writer.write(labels, [derive_seed(seed, "semantic") for seed in seeds])
        prompts = [
            Prompt(self._tokens(s), c.acoustic) for s, c in zip(scripts, sources, strict=True)
        ]
        written = self._model.write(
            prompts,
            [derive_seed(seed, "acoustic") for seed in seeds],
            self._settings.synthesis.temperature,
        )
        clips = []
        for at, acoustic in enumerate(written):
            samples = self._tokenizer.decode(acoustic)
            samples = polish(samples, self._corpus, self._settings, seeds[at])
            clips.append(Generated(samples, [sources[at].utterance.id], 0, 0.0))
        return clips

    def _tokens(self, script: Script) -> torch.Tensor:
        tokens = torch.tensor([token for piece in script.flat() for token in piece])
        return reduce_repeats(tokens) if self._settings.strategies.reduced else tokens
