"""Every setting with its default, and how YAML files and flags change them."""

import difflib
from pathlib import Path
from typing import Any, Literal

import yaml
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from gmagen.errors import GmagenError, raise_problems
from gmagen.files import read_text

CONFIG_FILE = Path("gmagen.yaml")
MAX_CLIPS = 10_000_000

Flat = dict[str, Any]  # settings by dotted name, such as "l2t.steps"


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False
    )


class CorpusSettings(Section):
    format: str | None = None
    skip_bad: bool = False
    language: str | None = None
    id_column: str | None = None
    audio_column: str | None = None
    intent_column: str | None = None
    speaker_column: str | None = None
    split_column: str | None = None
    slot_columns: list[str] | None = None
    tokens_column: str | None = None
    tags_column: str | None = None


class TokenizerSettings(Section):
    codec: str = "kyutai/mimi"
    encoder: str = "facebook/wav2vec2-base-960h"
    encoder_layer: int = Field(default=7, ge=1)
    dev_share: float = Field(default=0.1, gt=0, lt=1)


class Strategies(Section):
    reduced: bool = True
    vary_source: bool = True
    filtration: bool = True
    two_stage: bool = True


class L2TSettings(Section):
    model: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    layers: int = Field(default=6, ge=1)
    lora_rank: int = Field(default=16, ge=1)
    prompts: str | None = None
    steps: int | None = Field(default=None, ge=0)
    batch_size: int = Field(default=8, ge=1)
    learning_rate: float = Field(default=2e-3, gt=0)


class T2ASettings(Section):
    steps: int | None = Field(default=None, ge=0)
    learning_rate: float = Field(default=5e-3, gt=0)
    doubtful_share: float = Field(default=0.2, ge=0, lt=1)


class SynthesisSettings(Section):
    temperature: float = Field(default=0.7, gt=0)
    attempts: int = Field(default=8, ge=1)
    source_choices: int = Field(default=12, ge=1)
    variety: float = Field(default=0.3, ge=0)
    effects: float = Field(default=1.0, ge=0, le=2)
    decoder: Literal["runs", "full"] = "runs"


class FilterSettings(Section):
    steps: int | None = Field(default=None, ge=0)
    dev_reject_share: float = Field(default=0.2, ge=0, lt=1)
    max_copy_similarity: float = Field(default=0.95, gt=0, le=1)


class EvaluationSettings(Section):
    seeds: int = Field(default=3, ge=3)
    steps: int | None = Field(default=None, ge=2)


class Settings(Section):
    data: str | None = None
    dev: str | None = None
    extra: str | None = None
    voices: str | None = None
    run: str = "gmagen-run"
    n: int | None = Field(default=None, ge=1, le=MAX_CLIPS)
    seed: int = Field(default=0, ge=0)
    device: str = "auto"
    corpus: CorpusSettings = CorpusSettings()
    tokenizer: TokenizerSettings = TokenizerSettings()
    strategies: Strategies = Strategies()
    l2t: L2TSettings = L2TSettings()
    t2a: T2ASettings = T2ASettings()
    synthesis: SynthesisSettings = SynthesisSettings()
    filter: FilterSettings = FilterSettings()
    evaluation: EvaluationSettings = EvaluationSettings()


_PATHS = ("data", "dev", "extra", "voices", "run", "l2t.prompts")
_MODELS = ("tokenizer.codec", "tokenizer.encoder", "l2t.model")


def flatten(nested: dict[Any, Any], prefix: str = "") -> Flat:
    flat: Flat = {}
    for name, value in nested.items():
        if isinstance(value, dict) and not prefix:
            flat |= flatten(value, f"{name}.")
        else:
            flat[f"{prefix}{name}"] = value
    return flat


def anchor_paths(flat: Flat, folder: Path) -> Flat:
    """Make paths absolute, so that later commands work from any folder."""
    anchored = dict(flat)
    for name, value in flat.items():
        if name in _PATHS + _MODELS and isinstance(value, str | int | Path):
            path = (folder / Path(str(value)).expanduser()).absolute()
            if name in _PATHS or path.is_dir():
                anchored[name] = str(path)
    return anchored


def read_yaml(path: Path) -> dict[Any, Any]:
    try:
        content = yaml.safe_load(read_text(path))
    except yaml.YAMLError as error:
        raise GmagenError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    if content is not None and not isinstance(content, dict):
        raise GmagenError(f"{path} must hold lines of the form `name: value`.")
    return content or {}


def read_config(path: Path) -> Flat:
    # A name with nothing after it, such as a section whose lines are commented out, sets nothing.
    flat = {name: value for name, value in flatten(read_yaml(path)).items() if value is not None}
    flat = anchor_paths(flat, path.parent)
    build(flat, str(path))
    return flat


def build(flat: Flat, source: str = "the command") -> Settings:
    known = flatten(Settings().model_dump())
    problems = []
    nested: dict[str, Any] = {}
    for name, value in flat.items():
        if name in known:
            section, _, key = name.rpartition(".")
            (nested.setdefault(section, {}) if section else nested)[key] = value
        else:
            close = difflib.get_close_matches(name, known, 1, 0.5)
            problems.append(f"{name}: unknown setting" + "".join(f"; try {c}" for c in close))
    try:
        settings = Settings(**nested)
    except ValidationError as error:
        problems += [f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()]
    raise_problems(f"Bad settings in {source}", problems)
    return settings
