"""Every setting with its default, and how YAML files and flags change them."""

import difflib
import re
from importlib import resources
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import yaml
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, field_validator

from gmagen.errors import GmagenError, raise_problems
from gmagen.files import read_text

CONFIG_FILE = Path("gmagen.yaml")
MAX_CLIPS = 10_000_000
MAX_UNITS = 32_000  # tokens are stored in 16 bits
AUTO = "auto"
_BY_SIZE = "by default set by the size of the corpus"

Flat = dict[str, Any]  # settings by dotted name, such as "l2t.steps"
Precision = Literal["fp32", "bf16", "4bit"]
Fusion = Literal["late", "mid", "early"]
Mask = Literal["block", "chunk", "time-restricted"]
LearnerName = Literal[
    "frozen", "fine-tuned", "preformer", "cif", "speech2c", "streaming", "ensemble", "cascade"
]
LEARNER_ENCODER = "openai/whisper-base@4"
OWN_ENCODER = "encoder"  # the view that shares tokenizer.encoder
VIEWS = (OWN_ENCODER, "mel", "mfcc", "group_delay", "gammatone", "constant_q", "wavelet_packets")


def _setting(default: Any, description: str, **limits: Any) -> Any:
    """The description is the setting's comment in the file that `gmagen init` writes."""
    return Field(default=default, description=description, **limits)


def _checked_view(name: str) -> str:
    if name not in VIEWS and not re.fullmatch(r".+@[1-9]\d{0,3}", name):
        raise ValueError(f"{name!r} is neither MODEL@LAYER nor one of {', '.join(VIEWS)}")
    return name


ViewName = Annotated[str, AfterValidator(_checked_view)]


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
    codec: str = _setting("kyutai/mimi", "Mimi, EnCodec (or Meta's .th file) or SpeechTokenizer")
    codebooks: int | None = _setting(None, "by default 8 of EnCodec's, or all of another's", ge=2)
    encoder: str = _setting("facebook/wav2vec2-base-960h", "for finding and copying words")
    encoder_layer: int = _setting(7, "the layer whose features are used", ge=1)
    dev_share: float = _setting(0.1, "held out when there is no dev file", gt=0, lt=1)


class UnitSettings(Section):
    model: str = _setting(AUTO, "an encoder for k-means; auto takes the codec's semantic tokens")
    layer: int = _setting(7, "the layer whose features are clustered", ge=1)
    count: int = _setting(200, "how many clusters", ge=2, le=MAX_UNITS)
    centroids: str | None = _setting(None, "a .npy or .safetensors file, instead of clustering")


class Strategies(Section):
    reduced: bool = _setting(True, "merge repeated semantic tokens")
    vary_source: bool = _setting(True, "vary the source clip and the effects")
    filtration: bool = _setting(True, "if false, every clip passes the filter")
    two_stage: bool = _setting(True, "evaluate ends its training on the real clips alone")


class L2TSettings(Section):
    model: str = _setting("HuggingFaceTB/SmolLM2-135M-Instruct", "any Llama")
    layers: int = _setting(6, "how many of its first layers are kept", ge=1)
    spans: bool = _setting(True, "tell the LM which word it is saying")
    lora_rank: int = _setting(16, "on the attention projections", ge=1)
    precision: Precision = _setting("fp32", "of the frozen weights: fp32, bf16 or 4bit")
    checkpointing: bool = _setting(False, "recompute activations, to train in less memory")
    prompts: str | None = _setting(None, "a YAML file of templates, or a folder of them")
    steps: int | None = _setting(None, _BY_SIZE, ge=0)
    batch_size: int = _setting(8, "clips in memory at once", ge=1)
    accumulation: int = _setting(1, "batches in each step", ge=1)
    learning_rate: float = _setting(2e-3, "at its peak", gt=0)


class T2ASettings(Section):
    kind: Literal["copy", "plain"] = _setting("copy", "copy real frames, or a plain codec LM")
    layers: int = _setting(6, "of the plain LM", ge=1)
    width: int = _setting(512, "of the plain LM; a multiple of 64", ge=64, multiple_of=64)
    doubtful_share: float = _setting(0.2, "the least clear takes are never copied", ge=0, lt=1)
    steps: int | None = _setting(None, _BY_SIZE, ge=0)
    batch_size: int = _setting(8, "clips in each step", ge=1)
    learning_rate: float | None = _setting(None, "by default 0.005, or 0.0005 if plain", gt=0)


class SynthesisSettings(Section):
    temperature: float = _setting(0.7, "for sampling tokens", gt=0)
    batch_size: int = _setting(128, "clips whose tokens are sampled at once", ge=1)
    attempts: int = _setting(8, "draws of tokens, until they would be voiced as meant", ge=1)
    source_choices: int = _setting(12, "source clips tried for each clip", ge=1)
    variety: float = _setting(0.3, "noise in the choice of takes", ge=0)
    effects: float = _setting(1.0, "random pitch, rate, channel and noise, up to 2", ge=0, le=2)
    balance: str | None = _setting(None, "a column, such as accent, to share voices evenly over")
    decoder: Literal["runs", "full"] = _setting("runs", "runs reuses decoded audio; or full")


class FilterSettings(Section):
    steps: int | None = _setting(None, _BY_SIZE, ge=0)
    members: list[str] = _setting(
        ["openai/whisper-base@4", "openai/whisper-tiny@3"],
        f"MODEL@LAYER, or {', '.join(VIEWS)}",
        min_length=1,
    )
    fusion: Fusion = _setting("late", "late, mid or early")
    budget_ms: float = _setting(15.0, "of one core, for each second of audio", gt=0)
    precision: float = _setting(0.99, "on dev clips, half of them mislabelled", ge=0.5, le=1)
    dev_reject_share: float = _setting(0.25, "lower keeps less clearly said clips", ge=0, lt=1)
    input_reject_share: float = _setting(0.03, "the same, for `filter --input`", ge=0, lt=1)
    max_copy_similarity: float = _setting(0.95, "above this, a clip is a near-copy", gt=0, le=1)

    @field_validator("members")
    @classmethod
    def _are_views(cls, names: list[str]) -> list[str]:
        return list(dict.fromkeys(map(_checked_view, names)))


class EvaluationSettings(Section):
    learner: LearnerName = _setting("frozen", ", ".join(get_args(LearnerName)))
    encoder: ViewName | None = _setting(None, f"MODEL@LAYER; by default {LEARNER_ENCODER}")
    seeds: int = _setting(3, "models for each arm", ge=3)
    steps: int | None = _setting(None, _BY_SIZE, ge=2)
    tuning_share: float = _setting(0.25, "fine-tuning's steps, as a share of those", gt=0, le=100)
    gpt: str = _setting("distilbert/distilgpt2", "the preformer's decoder")
    bert: str = _setting("google-bert/bert-base-multilingual-cased", "for cif and cascade")
    recogniser: str = _setting("openai/whisper-base", "the cascade's Whisper")
    language: str | None = _setting(None, "its language, such as en; by default it guesses")
    mask: Mask = _setting("block", "for streaming: block, chunk or time-restricted")
    look_ahead_ms: int = _setting(480, "for streaming", ge=20, le=30_000)


class Settings(Section):
    preset: str = _setting("default", "what the other settings start from")
    data: str | None = _setting(None, "labelled clips")
    dev: str | None = _setting(None, "dev clips; by default some of the data is held out")
    extra: str | None = _setting(None, "labelled audio that is not real, such as TTS")
    voices: str | None = _setting(None, "a folder of unlabelled recordings, as more voices")
    run: str = _setting("gmagen-run", "the run folder")
    n: int | None = _setting(None, "how many clips to synthesize", ge=1, le=MAX_CLIPS)
    seed: int = _setting(0, "of every random choice", ge=0)
    device: str = _setting(AUTO, "auto, cpu, cuda or cuda:1")
    corpus: CorpusSettings = _setting(CorpusSettings(), "How the data is read")
    tokenizer: TokenizerSettings = _setting(TokenizerSettings(), "The codec and speech encoder")
    units: UnitSettings = _setting(UnitSettings(), "Semantic tokens from k-means")
    strategies: Strategies = _setting(Strategies(), "The paper's four strategies")
    l2t: L2TSettings = _setting(L2TSettings(), "The label-to-token LM")
    t2a: T2ASettings = _setting(T2ASettings(), "The token-to-audio LM")
    synthesis: SynthesisSettings = _setting(SynthesisSettings(), "Making clips")
    filter: FilterSettings = _setting(FilterSettings(), "Filtering clips")
    evaluation: EvaluationSettings = _setting(EvaluationSettings(), "Measuring the gain")


MODELS = ("tokenizer.codec", "tokenizer.encoder", "units.model", "l2t.model")
_LEARNER_MODELS = ("evaluation.gpt", "evaluation.bert", "evaluation.recogniser")
_PATHS = ("data", "dev", "extra", "voices", "run", "units.centroids", "l2t.prompts")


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
        if name in _PATHS + MODELS + _LEARNER_MODELS and isinstance(value, str | int | Path):
            path = (folder / Path(str(value)).expanduser()).absolute()
            is_local = value != AUTO and (path.is_dir() or path.suffix == ".th")
            if name in _PATHS or is_local:
                anchored[name] = str(path)
        elif name == "filter.members" and isinstance(value, list):
            anchored[name] = [_anchor_member(str(member), folder) for member in value]
        elif name == "evaluation.encoder" and isinstance(value, str):
            anchored[name] = _anchor_member(value, folder)
    return anchored


def _anchor_member(member: str, folder: Path) -> str:
    model, _, layer = member.rpartition("@")
    path = (folder / Path(model).expanduser()).absolute()
    return f"{path}@{layer}" if model and path.is_dir() else member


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


def read_preset(name: object) -> Flat:
    files = {p.stem: p for p in Path(str(resources.files("gmagen.presets"))).glob("*.yaml")}
    if str(name) not in files:
        raise GmagenError(f"There is no preset {name!r}. Choose from {', '.join(sorted(files))}.")
    return flatten(read_yaml(files[str(name)]))


def build(flat: Flat, source: str = "the command") -> Settings:
    flat = read_preset(flat.get("preset", "default")) | flat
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
