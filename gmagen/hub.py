"""Pretrained models, by hub id or local folder."""

from typing import Any

import huggingface_hub
import transformers

from gmagen.errors import GmagenError


def load_pretrained(loader: Any, name: str, **options: Any) -> Any:
    """`loader.from_pretrained`, quietly, with one clear message if the model is out of reach."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    huggingface_hub.logging.set_verbosity_error()
    try:
        return loader.from_pretrained(name, **options)
    except (OSError, ValueError) as error:
        reason = str(error).strip().splitlines()[0]
        raise GmagenError(
            f"Cannot load the model {name!r}. Check the name and your connection, log in with "
            f"`hf auth login` if it is gated, or name a local folder instead. ({reason})"
        ) from error


def load_model(loader: Any, name: str, **options: Any) -> Any:
    """Only safetensors weights are read: the other format is a pickle."""
    return load_pretrained(loader, name, use_safetensors=True, **options).eval()
