"""Each learner as settings on the one model: what it hears, and which models it is built on."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig

from gmagen.config import LEARNER_ENCODER, Settings
from gmagen.errors import GmagenError
from gmagen.hub import load_pretrained
from gmagen.models.ensemble import Ensemble
from gmagen.models.learner import Learner, tuned_weights
from gmagen.models.listener import Listener
from gmagen.models.preformer import Preformer
from gmagen.records import Label
from gmagen.tokens.ears import Ear
from gmagen.tokens.encoder import SpeechEncoder, encoder_config
from gmagen.tokens.views import full_name, model_and_layer, require_views

MEMBER = "member"


@dataclass(frozen=True)
class Design:
    kind: str  # a learner's name, or MEMBER
    ears: tuple[Ear, ...]
    model: str = ""  # the GPT, the BERT, or the encoder to fine-tune
    share: float = 1.0  # of the steps
    # Trained first: the model that it starts from, or an ensemble's members.
    bases: tuple[Design, ...] = ()

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"bases": [base.to_json() for base in self.bases]}

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> Design:
        ears = tuple(Ear(kind, tuple(options)) for kind, options in record["ears"])
        return replace(cls(**record), ears=ears, bases=tuple(map(cls.from_json, record["bases"])))


def view_ear(name: str, settings: Settings) -> Ear:
    return Ear("view", (full_name(name, settings),))


def design_of(settings: Settings) -> Design:
    """Fails at once, and without loading any weights, if a model is out of reach."""
    chosen = settings.evaluation
    kind = chosen.learner
    if kind == "cascade":
        for name in (chosen.recogniser, chosen.bert):
            load_pretrained(AutoConfig, name)
        return Design(kind, (Ear("transcript", (chosen.recogniser, chosen.language, chosen.bert)),))
    usual = settings.filter.members if kind == "ensemble" else [LEARNER_ENCODER]
    names = [chosen.encoder] if chosen.encoder else usual
    ears = tuple(dict.fromkeys(view_ear(name, settings) for name in names))
    require_views([ear.options[0] for ear in ears])
    (view,), frozen = ears[0].options, Design("frozen", ears)
    if kind == "ensemble":
        return Design(kind, ears, bases=tuple(Design(MEMBER, (ear,)) for ear in ears))
    if kind == "fine-tuned":
        if "@" not in view:
            raise GmagenError(f"{view} has no weights to fine-tune. Give --encoder MODEL@LAYER.")
        return Design(kind, (Ear("samples"),), view, chosen.tuning_share, (frozen,))
    if kind == "streaming":
        if "@" not in view or encoder_config(*model_and_layer(view)).model_type != "whisper":
            raise GmagenError(
                f"Streaming needs a Whisper encoder, such as {LEARNER_ENCODER}. "
                f"{view} looks far ahead before any attention layer that could be masked."
            )
        ear = Ear("streaming", (view, chosen.mask, chosen.look_ahead_ms))
        return Design(kind, (ear,), bases=(frozen,))
    if model := {"preformer": chosen.gpt, "cif": chosen.bert}.get(kind, ""):
        load_pretrained(AutoConfig, model)
    return Design(kind, ears, model)


class Trained:
    """A saved model. It takes what each of its design's ears hears."""

    def __init__(self, design: Design, folder: Path, device: torch.device) -> None:
        self._model: Ensemble | Learner
        if design.kind == "ensemble":
            self._model = Ensemble.load(folder, device)
            return
        encoder = None
        if design.kind == "fine-tuned":
            encoder = SpeechEncoder(*model_and_layer(design.model), device, exact=True).unfreeze()
            encoder.load_state_dict(tuned_weights(folder), strict=False)
        listener = (Preformer if design.kind == "preformer" else Listener).load(folder)
        self._model = Learner(listener.to(device), encoder)

    def predict(self, heard: list[Any]) -> list[Label]:
        if isinstance(self._model, Ensemble):
            return self._model.predict(dict(zip(self._model.members, heard, strict=True)))
        return self._model.predict(*heard)
