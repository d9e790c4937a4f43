"""The filter's ensemble. It learns from the user's clips alone, and is calibrated on dev."""

import random
import time
from typing import Any

import numpy as np
import torch

from gmagen import ui
from gmagen.files import derive_seed, read_json, write_json
from gmagen.hardware import choose_device
from gmagen.models.ensemble import JOINT, Ensemble, Views, joint_input
from gmagen.models.fusion import learn_weights, select_members
from gmagen.models.listener import Listener
from gmagen.quality.calibration import Forger, threshold_for
from gmagen.quality.verdicts import Limits
from gmagen.records import Label
from gmagen.stages.corpus import Corpus
from gmagen.stages.members import (
    MemberTrainer,
    dev_clips,
    dev_features,
    drop_dev_features,
    is_ready,
    member_folder,
    steps_of,
    training_record,
)
from gmagen.store import LISTENER, Run
from gmagen.tokens.views import View, full_name, load_view
from gmagen.workers import Job

_CALIBRATION = "calibration.json"
_ALTERED_PER_CLIP = 8
_MOST_TRUE_REJECTED, _MOST_DOUBTED_FOR_CLARITY = 0.1, 0.5
_RUNAWAY_FACTOR = 1.5  # times the longest real clip
_LEAST_TAKES_TO_JUDGE = 5  # of a word, before doubt about how it was said means anything
_STEP_S = 0.03


def filter_limits(run: Run, corpus: Corpus, is_own: bool) -> Limits:
    """What gmagen's own clips, or any others, must meet. Trains the ensemble, if need be."""
    device = choose_device(run.settings.device)
    if not run.is_current(LISTENER):
        _train(run, corpus, device)
    settings, dev = run.settings.filter, read_json(run.path(LISTENER) / _CALIBRATION)
    takes, threshold = (
        corpus.word_takes,
        threshold_for(settings.precision, dev["true"], dev["altered"]),
    )
    reject_share = settings.dev_reject_share if is_own else settings.input_reject_share
    min_clarity = float(np.quantile(dev["clarity"] or [0.0], reject_share))
    # Most of gmagen's clips are right, so a weak ensemble would do more harm than good.
    if is_own and (lenient := float(np.quantile(dev["true"], _MOST_TRUE_REJECTED))) < threshold:
        failing = np.mean(np.less(dev["true"], threshold))
        ui.note(
            f"A precision of {settings.precision:g} would reject {failing:.0%} of the true dev "
            "labels too, so only gross errors are rejected."
        )
        threshold = lenient
        if failing > _MOST_DOUBTED_FOR_CLARITY:  # The bar would rest on a few easy dev clips.
            min_clarity = 0.0
    return Limits(
        threshold,
        min_clarity,
        settings.max_copy_similarity,
        _RUNAWAY_FACTOR * max(clip.seconds for clip in corpus.material),
        frozenset(takes),
        frozenset(word for word, count in takes.items() if count < _LEAST_TAKES_TO_JUDGE),
    )


def _train(run: Run, corpus: Corpus, device: torch.device) -> None:
    started, folder, settings = time.monotonic(), run.path(LISTENER), run.settings.filter
    # If a model is out of reach, nothing is set aside.
    views = {name: load_view(full_name(name, run.settings), device) for name in settings.members}
    room_ms = max(settings.budget_ms, min(view.cost_ms for view in views.values()))
    views = {name: view for name, view in views.items() if view.cost_ms <= room_ms}
    run.begin(LISTENER)
    folders = {name: member_folder(name) for name in views}
    if todo := [(name,) for name in views if not is_ready(folder / folders[name])]:
        job = Job(run, MemberTrainer)
        job.start(len(todo), len(todo) * steps_of(run, corpus) * _STEP_S)
        with ui.progress("Training the filter's members", len(todo)) as advance:
            for _ in job.map(todo):
                advance(1)
    members = {name: Listener.load(folder / folders[name]).to(device) for name in views}
    labels = [clip.label for clip in dev_clips(corpus)]
    both: Views = {name: dev_features(folder / folders[name]) for name in views}
    ensemble = _fused(run, members, views, both, 2 * labels)
    heard: Views = {name: features[: len(labels)] for name, features in both.items()}
    ensemble.save(folder, folders)
    forger = Forger(
        [clip.label for clip in corpus.material],
        random.Random(derive_seed(run.settings.seed, "altered")),
    )
    write_json(folder / _CALIBRATION, _calibration(ensemble, heard, labels, forger))
    records = {name: training_record(folder / folders[name]) or {} for name in views}
    for name in views:
        drop_dev_features(folder / folders[name])
    run.finish(
        LISTENER,
        **records[next(iter(ensemble.members))],  # of the member that was chosen first
        members={
            name: {"dev_error": record["dev_error"], "chosen": name in ensemble.members}
            for name, record in records.items()
        },
        elapsed_s=time.monotonic() - started,
    )


def _fused(
    run: Run,
    members: dict[str, Listener],
    views: dict[str, View],
    heard: Views,
    labels: list[Label],
) -> Ensemble:
    """`heard` and `labels` are of the dev clips, and then of the same in noise."""
    settings, names = run.settings.filter, list(members)
    scores, truth = Ensemble(members, torch.empty(0), 0).evidence(heard, labels)
    costs = [views[name].cost_ms for name in names]
    chosen = select_members(scores, truth, costs, settings.budget_ms)
    members = {names[at]: members[names[at]] for at in chosen}
    rate_hz, fusion = views[names[chosen[0]]].rate_hz, settings.fusion
    if fusion == "late":
        return Ensemble(members, learn_weights(scores[:, :, chosen], truth)[0], rate_hz)

    def hear(clips: list[np.ndarray]) -> list[torch.Tensor]:
        return joint_input(fusion, members, {n: [*map(views[n].of, clips)] for n in members})

    folder = run.path(LISTENER) / JOINT
    if not training_record(folder):
        clean = joint_input(fusion, members, {n: heard[n][: len(labels) // 2] for n in members})
        parts = len(chosen) if fusion == "mid" else 1
        MemberTrainer(run).train(JOINT, folder, hear, clean, rate_hz, parts)
    joint = Listener.load(folder).to(choose_device(run.settings.device))
    ensemble = Ensemble(members, torch.empty(0), rate_hz, fusion, joint)
    ensemble.weights = learn_weights(*ensemble.evidence(heard, labels))[0]
    return ensemble


def _calibration(
    ensemble: Ensemble, heard: Views, labels: list[Label], forger: Forger
) -> dict[str, Any]:
    """Dev's scores, from which any precision gets its threshold at no cost."""
    rounds = [[forger.alter(label) or label for label in labels] for _ in range(_ALTERED_PER_CLIP)]
    is_altered = torch.tensor([[a != b for a, b in zip(r, labels, strict=True)] for r in rounds])
    judged = list(zip(ensemble.judge(heard, labels), labels, strict=True))
    return {
        "true": [judgement.confidence for judgement, _ in judged],
        "altered": ensemble.confidences(heard, rounds)[is_altered].tolist(),
        "clarity": [
            min(place.clarity for place in judgement.places)
            for judgement, label in judged
            if judgement.places and judgement.heard.sorted() == label.sorted()
        ],
    }
