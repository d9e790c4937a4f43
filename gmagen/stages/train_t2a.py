"""`gmagen train-t2a`."""

import time
from pathlib import Path

import torch

from gmagen import ui
from gmagen.errors import GmagenError
from gmagen.files import derive_seed
from gmagen.models.codec_lm import SPEC_FILE
from gmagen.stages.corpus import load_corpus
from gmagen.stages.lineage import Lineage
from gmagen.stages.train_codec_lm import train_codec_lm
from gmagen.stages.train_copier import train_copier
from gmagen.store import T2A, Run


def kind_of(folder: Path) -> str:
    """Of a saved model, which need not be the kind in the settings if it is another run's."""
    return "plain" if (folder / SPEC_FILE).exists() else "copy"


def train_t2a(run: Run, start: Path | None = None, anew: bool = False) -> None:
    corpus, kind = load_corpus(run), run.settings.t2a.kind
    lineage = Lineage(run, T2A, corpus, start)
    if lineage.is_up_to_date(anew):
        ui.note("The token-to-audio LM is up to date.")
        return
    if lineage.origin and kind_of(lineage.origin) != kind:
        raise GmagenError(f"To continue from {start}, set t2a.kind: {kind_of(lineage.origin)}.")
    started, seed = time.monotonic(), derive_seed(run.settings.seed, "t2a")
    torch.manual_seed(seed)
    best = (train_codec_lm if kind == "plain" else train_copier)(run, corpus, lineage, seed)
    elapsed_s = time.monotonic() - started
    lineage.finish(**best, elapsed_s=elapsed_s)
    ui.training_summary("Trained the token-to-audio LM", best, elapsed_s)
