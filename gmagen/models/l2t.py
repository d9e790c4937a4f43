"""The label-to-token LM: a Llama with LoRA that continues a prompt with semantic tokens.

On minutes of speech, a prompt alone is ignored. So each position is also told which part of the
label it is saying, and the model ends each part with a stop token. Without `spans` it is the
published model, which has only the prompt.
"""

import gc
import importlib.util
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import Any

import peft
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoConfig, AutoModel, AutoTokenizer, BitsAndBytesConfig

from gmagen.config import Precision
from gmagen.errors import GmagenError
from gmagen.files import read_json, write_json
from gmagen.hardware import autocast, fast_dtype
from gmagen.hub import load_model, load_pretrained
from gmagen.models.script import Piece, Script, parts_of
from gmagen.records import Label
from gmagen.tensors import read_tensors, write_tensors

_LORA_TARGETS = ["q_proj", "k_proj", "v_proj", "o_proj"]
_IGNORED = -100
_LONG_SCRIPT = 512  # tokens
POSITIONS = 32
SPEC_FILE = "model.json"


@dataclass(frozen=True)
class L2TSpec:
    base: str
    layers: int
    lora_rank: int
    templates: list[str]
    max_word_tokens: int
    max_carrier_piece_tokens: int
    max_carrier_pieces: int
    spans: bool = True
    precision: Precision = "fp32"


class AudioVocabulary(nn.Module):
    """The weights that text pre-training has none of: audio tokens in and out, and part marks."""

    codebook: Tensor

    def __init__(self, codebook: Tensor, width: int, scale: float, spans: bool) -> None:
        super().__init__()
        self._scale, self._spans = scale, spans
        self.register_buffer("codebook", codebook)
        self.project = nn.Linear(codebook.shape[1], width, bias=False)
        self.own = nn.Parameter(torch.zeros(len(codebook), width))
        if spans:
            self.mark = nn.Linear(3 * width, width)
            self.position = nn.Embedding(POSITIONS, width)
            nn.init.normal_(self.position.weight, std=0.3)
        self.head = nn.Linear(width, width)
        self.bias = nn.Parameter(torch.zeros(len(codebook)))

    def table(self) -> Tensor:
        """Built on the codec's vectors, so that a rare token shares what its neighbours learn."""
        return self.project(self.codebook) + self.own

    def embed(self, table: Tensor, previous: Tensor, marks: Tensor, positions: Tensor) -> Tensor:
        vectors = functional.embedding(previous, table)
        if self._spans:
            vectors = vectors + marks + self.position(positions.clamp(max=POSITIONS - 1))
        return self._scale * vectors

    def logits(self, table: Tensor, hidden: Tensor) -> Tensor:
        hidden = self.head(functional.layer_norm(hidden, hidden.shape[-1:]))
        return (hidden @ table.T).float() * 2 / table.shape[1] ** 0.5 + self.bias


class LabelToToken(nn.Module):
    def __init__(
        self, spec: L2TSpec, codebook: Tensor, device: torch.device, checkpointing: bool = False
    ) -> None:
        """`codebook` comes from `with_stop_tokens`."""
        super().__init__()
        base = _load_base(spec, device)
        if checkpointing:
            base.activation_checkpointing_enable()
        self.spec = spec
        self.text_tokenizer = load_pretrained(AutoTokenizer, spec.base)
        lora = peft.LoraConfig(
            r=spec.lora_rank, lora_alpha=2 * spec.lora_rank, target_modules=_LORA_TARGETS
        )
        self.llama: Any = peft.get_peft_model(base, lora)
        # Audio is embedded at about the size of text, which differs tenfold between Llamas.
        scale = min(3 * float(base.get_input_embeddings().weight.std()), 0.3)
        self.audio = AudioVocabulary(codebook, base.config.hidden_size, scale, spec.spans).to(
            device
        )
        self.end_of_piece, self.end_of_part = len(codebook) - 2, len(codebook) - 1
        self._text_vector = cache(self._mean_embedding)

    @property
    def device(self) -> torch.device:
        return self.audio.codebook.device

    @property
    def row_bytes(self) -> int:
        """What generating one clip may need, with room for the cache to be copied."""
        config = self.llama.config
        return 4 * config.num_hidden_layers * config.hidden_size * _LONG_SCRIPT * 2

    def embed_text(self, text: str) -> Tensor:
        ids = self.text_tokenizer(text, split_special_tokens=True).input_ids
        return self.llama.get_input_embeddings().weight[ids]

    def _mean_embedding(self, text: str) -> Tensor:
        mean = self.embed_text(f" {text}").mean(0).float()
        return functional.layer_norm(mean, mean.shape)

    def marks(self, label: Label) -> Tensor:
        """[parts, width]: what each part says, its slot type, and the word that comes next."""
        parts = parts_of(label)
        if not self.spec.spans:
            return torch.empty(1, 0, device=self.device)
        following = [part.word or "," for part in parts[1:]] + ["."]
        vectors = [
            self._text_vector(text)
            for part, after in zip(parts, following, strict=True)
            for text in (part.word or label.intent, part.slot_type or ".", after)
        ]
        said, others = torch.stack(vectors).view(len(parts), 3, -1).split([1, 2], 1)
        # Negated for a carrier, so that an intent is told from a word that is spelt the same.
        signs = torch.tensor([1.0 if part.word else -1.0 for part in parts], device=self.device)
        return self.audio.mark(torch.cat([said * signs[:, None, None], others], 1).flatten(1))

    def loss(self, examples: list[tuple[str, Script]]) -> Tensor:
        """Mean cross-entropy of each script's tokens, given its prompt."""
        inputs, targets = [], []
        with autocast(self.device):
            table = self.audio.table()
            for prompt, script in examples:
                tokens, parts, positions = torch.tensor(self._steps(script), device=self.device).T
                previous = functional.pad(tokens[:-1], (1, 0), value=self.end_of_part)
                speech = self.audio.embed(
                    table, previous, self.marks(script.label)[parts], positions
                )
                text = self.embed_text(prompt)
                inputs.append(torch.cat([text, speech]))
                targets.append(functional.pad(tokens, (len(text), 0), value=_IGNORED))
            # Padding on the right needs no mask, as attention is causal.
            hidden = self.llama(inputs_embeds=pad_sequence(inputs, True), use_cache=False)[0]
            target = pad_sequence(targets, True, _IGNORED)
            logits = self.audio.logits(table, hidden[target != _IGNORED])
        return functional.cross_entropy(logits, target[target != _IGNORED])

    def _steps(self, script: Script) -> list[tuple[int, int, int]]:
        """(token, part index, position in its piece) for each token, stops included."""
        steps = []
        for part, pieces in enumerate(script.pieces if self.spec.spans else script.pieces[:1]):
            positions = (at for piece in pieces or [[]] for at in range(len(piece) + 1))
            steps += [(token, part, next(positions)) for token in self.tokens_of(pieces)]
        return steps

    def tokens_of(self, pieces: list[Piece]) -> list[int]:
        """One part, with its stop tokens."""
        tokens = [token for piece in pieces for token in (*piece, self.end_of_piece)]
        return [*tokens[:-1], self.end_of_part]

    def save(self, folder: Path) -> None:
        write_json(folder / SPEC_FILE, asdict(self.spec))
        write_tensors(folder / "audio.safetensors", self.audio.state_dict())
        adapter = peft.get_peft_model_state_dict(self.llama, save_embedding_layers=False)
        write_tensors(folder / "adapter_model.safetensors", adapter)
        lora = self.llama.peft_config["default"].to_dict() | {
            "task_type": "FEATURE_EXTRACTION",
            "target_modules": self.llama.targeted_module_names,  # of the layers that are kept
        }
        write_json(folder / "adapter_config.json", lora)

    def load_weights(self, folder: Path) -> None:
        self.audio.load_state_dict(read_tensors(folder / "audio.safetensors"))
        adapter = read_tensors(folder / "adapter_model.safetensors")
        peft.set_peft_model_state_dict(self.llama, adapter)

    @classmethod
    def load(cls, folder: Path, device: torch.device) -> LabelToToken:
        codebook = read_tensors(folder / "audio.safetensors")["codebook"]
        model = cls(L2TSpec(**read_json(folder / SPEC_FILE)), codebook, device)
        model.load_weights(folder)
        return model.eval()


def llama_config(name: str) -> Any:
    config = load_pretrained(AutoConfig, name)
    if config.model_type != "llama":
        raise GmagenError(f"l2t.model must be a Llama, and {name!r} is {config.model_type}.")
    return config


def _load_base(spec: L2TSpec, device: torch.device) -> Any:
    gc.collect()  # A model from an earlier stage refers to itself, and would still fill the GPU.
    config = llama_config(spec.base)
    config.num_hidden_layers = min(spec.layers, config.num_hidden_layers)
    dtype = torch.float32 if spec.precision == "fp32" else fast_dtype(device)
    options = {"config": config, "dtype": dtype, "device_map": {"": device}}
    if spec.precision == "4bit":
        if not importlib.util.find_spec("bitsandbytes"):
            raise GmagenError('l2t.precision: 4bit needs an extra: pip install "gmagen[4bit]".')
        options["quantization_config"] = BitsAndBytesConfig(
            load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=dtype
        )
    base = load_model(AutoModel, spec.base, **options)
    for module in base.modules():
        if type(module) is nn.Linear:
            module.to(fast_dtype(device))  # or autocast would convert them at every step
        # On some CPUs, the first dev check would repack 4-bit weights for inference only.
        if hasattr(module, "support_avx512bf16_for_cpu"):
            module.support_avx512bf16_for_cpu = False
    return base


def with_stop_tokens(semantic_vectors: Tensor) -> Tensor:
    """The codec's vectors at unit scale, and a random one for each of the two stop tokens."""
    vectors = (semantic_vectors - semantic_vectors.mean(0)) / semantic_vectors.std()
    return torch.cat([vectors, torch.randn(2, vectors.shape[1])])
