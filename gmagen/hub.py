"""Pretrained models, by hub id or local folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import huggingface_hub
import safetensors
import transformers

from gmagen import ui
from gmagen.errors import GmagenError

_TRAINING_ONLY = "masked_spec_embed"  # a weight that fine-tuned speech encoders often leave out


@contextmanager
def _reaching(name: str) -> Iterator[None]:
    """Quietly, with one clear message if the model is out of reach."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    huggingface_hub.logging.set_verbosity_error()
    try:
        yield
    except (OSError, ValueError, safetensors.SafetensorError) as error:
        if isinstance(error.__cause__, huggingface_hub.errors.GatedRepoError):
            raise GmagenError(
                f"The model {name!r} is gated. Accept its licence at https://huggingface.co/{name} "
                "and log in with `hf auth login`, or name a local folder instead."
            ) from error
        reason = str(error).strip().partition("\n")[0]
        raise GmagenError(
            f"Cannot load the model {name!r}. Check the name and your connection, log in with "
            f"`hf auth login` if it is gated, or name a local folder instead. ({reason})"
        ) from error


def load_pretrained(loader: Any, name: str, **options: Any) -> Any:
    with _reaching(name):
        return loader.from_pretrained(name, **options)


def load_model(loader: Any, name: str, **options: Any) -> Any:
    """Only safetensors weights are read: the other format is a pickle."""
    model, report = load_pretrained(
        loader, name, use_safetensors=True, output_loading_info=True, **options
    )
    # transformers would fill these with random numbers.
    if missing := sorted(key for key in report["missing_keys"] if _TRAINING_ONLY not in key):
        raise GmagenError(f"The model {name!r} lacks the weights {ui.some(missing, 3)}.")
    return model.eval()


def fetch(name: str, file: str) -> Path:
    """One file of a model. A hub id may go on to name a folder, as in owner/repo/folder."""
    parts = [name] if Path(name).is_absolute() else name.split("/")
    with _reaching(name):
        path = transformers.utils.cached_file("/".join(parts[:2]), "/".join([*parts[2:], file]))
        if path is None:
            raise OSError(f"It has no {file}.")
    return Path(path)
