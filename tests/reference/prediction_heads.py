"""heads/: two of the tiny Qwen3.5 decoders with a multi-token-prediction head, and its logits.

transformers drops the `mtp.*` tensors, so the head is written out here. At position t it reads the
decoder's final state at t and the token at t + 1, and predicts the token at t + 2.
"""

import copy
import json
from enum import Enum, auto
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn.functional import silu

from common import DATA, fresh_folder, write_f32, write_json
from decoder_gold import last_logits, load_decoder, random_prompt
from seeded_weights import Scales, reseed
from tiny_checkpoint import Json, merged, parse_config

# Each fixture in heads/, and the one in decoders/ that it extends.
SOURCES = {"qwen3_5": "qwen3_5-wrapped", "qwen3_5-moe": "qwen3_5-moe"}
SETTINGS = {"mtp_num_hidden_layers": 1, "mtp_use_dedicated_embeddings": False}
PROMPT_TOKENS = 40
GUESSES = 3
MIN_MARGIN = 0.2
MIN_TARGET_MARGIN = 0.01
MIN_ROUTER_MARGIN = 0.01
MIN_CHANGE = 0.05
MAX_SEEDS = 300
LAYER = "layers.0"


class Mistake(Enum):
    SWAPPED_HALVES = auto()
    SWAPPED_INPUT_NORMS = auto()
    EMBEDDING_NORM_WITHOUT_ONE = auto()
    HIDDEN_NORM_WITHOUT_ONE = auto()
    OUTPUT_NORM_WITHOUT_ONE = auto()
    UNNORMED_TARGET_STATE = auto()
    UNSHIFTED_TOKENS = auto()
    UNNORMED_CHAINED_STATE = auto()
    REPEATED_POSITION = auto()
    UNCACHED_GUESS = auto()


WITHOUT_ONE = {
    "pre_fc_norm_embedding": Mistake.EMBEDDING_NORM_WITHOUT_ONE,
    "pre_fc_norm_hidden": Mistake.HIDDEN_NORM_WITHOUT_ONE,
    "norm": Mistake.OUTPUT_NORM_WITHOUT_ONE,
}


class Target(NamedTuple):
    model: Any
    prompt_ids: list[int]
    next_token: int
    # Each prompt token's state before the final norm, and after it.
    unnormed: Tensor
    hidden: Tensor


def _as_stored(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Qwen3.5-35B-A3B stores its head's experts one by one, though its decoder's are fused."""
    stored, prefix = dict(tensors), f"mtp.{LAYER}.mlp.experts"
    if f"{prefix}.gate_up_proj" in stored:
        gate, up = stored.pop(f"{prefix}.gate_up_proj").chunk(2, 1)
        down = stored.pop(f"{prefix}.down_proj")
        for role, experts in [("gate", gate), ("up", up), ("down", down)]:
            for index, weight in enumerate(experts):
                stored[f"{prefix}.{index}.{role}_proj.weight"] = weight.clone()
    return stored


class Head:
    """One sequence's run through the head, in plain tensor operations."""

    def __init__(self, model: Any, tensors: dict[str, Tensor], mistake: Mistake | None) -> None:
        self.config = model.config
        self.embedding = model.get_input_embeddings().weight
        self.output = model.get_output_embeddings().weight
        self.tensors = {n.removeprefix("mtp."): t.float() for n, t in _as_stored(tensors).items()}
        self.mistake = mistake
        self.keys = torch.empty(0, self.config.num_key_value_heads, self.config.head_dim)
        self.values = torch.empty_like(self.keys)
        # The smallest gap between a step's last chosen expert and the first one left out.
        self.router_margin = float("inf")

    def linear(self, name: str, x: Tensor) -> Tensor:
        return x @ self.tensors[f"{name}.weight"].T

    def norm(self, name: str, x: Tensor) -> Tensor:
        one = 0.0 if self.mistake and self.mistake is WITHOUT_ONE.get(name) else 1.0
        rms = (x.square().mean(-1, keepdim=True) + self.config.rms_norm_eps).sqrt()
        return x / rms * (one + self.tensors[f"{name}.weight"])

    def rotate(self, x: Tensor, position: int) -> Tensor:
        """Text has one position on all three of M-RoPE's axes, which leaves ordinary RoPE."""
        rope = self.config.rope_parameters
        pairs = int(self.config.head_dim * rope["partial_rotary_factor"]) // 2
        angles = position * rope["rope_theta"] ** (-torch.arange(pairs) / pairs)
        cos, sin = angles.cos(), angles.sin()
        a, b, rest = x[:, :pairs], x[:, pairs : 2 * pairs], x[:, 2 * pairs :]
        return torch.cat([a * cos - b * sin, b * cos + a * sin, rest], -1)

    def attention(self, x: Tensor, position: int) -> Tensor:
        name, size = f"{LAYER}.self_attn", self.config.head_dim
        # Each head's query is followed by that head's gate.
        query, gate = self.linear(f"{name}.q_proj", x).view(-1, 2, size).unbind(1)
        key = self.linear(f"{name}.k_proj", x).view(-1, size)
        value = self.linear(f"{name}.v_proj", x).view(-1, size)
        query = self.rotate(self.norm(f"{name}.q_norm", query), position)
        key = self.rotate(self.norm(f"{name}.k_norm", key), position)
        self.keys = torch.cat([self.keys, key[None]])
        self.values = torch.cat([self.values, value[None]])

        groups = query.view(len(key), -1, size)
        scores = torch.einsum("kgd,tkd->kgt", groups, self.keys) / size**0.5
        mixed = torch.einsum("kgt,tkd->kgd", scores.softmax(-1), self.values)
        return self.linear(f"{name}.o_proj", mixed.flatten() * gate.sigmoid().flatten())

    def dense(self, name: str, x: Tensor) -> Tensor:
        inner = silu(self.linear(f"{name}.gate_proj", x)) * self.linear(f"{name}.up_proj", x)
        return self.linear(f"{name}.down_proj", inner)

    def sparse(self, name: str, x: Tensor) -> Tensor:
        count = self.config.num_experts_per_tok
        scores, experts = self.linear(f"{name}.gate", x).sort(descending=True)
        self.router_margin = min(self.router_margin, float(scores[count - 1] - scores[count]))
        shared_gate = self.linear(f"{name}.shared_expert_gate", x).sigmoid()
        total = shared_gate * self.dense(f"{name}.shared_expert", x)
        for share, expert in zip(scores[:count].softmax(0), experts[:count], strict=True):
            total += share * self.dense(f"{name}.experts.{int(expert)}", x)
        return total

    def step(self, token: int, hidden: Tensor, position: int) -> Tensor:
        """Adds one position to the cache, and returns its state before `mtp.norm`."""
        norms = ["pre_fc_norm_embedding", "pre_fc_norm_hidden"]
        if self.mistake is Mistake.SWAPPED_INPUT_NORMS:
            norms.reverse()
        halves = [self.norm(norms[0], self.embedding[token]), self.norm(norms[1], hidden)]
        if self.mistake is Mistake.SWAPPED_HALVES:
            halves.reverse()
        x = self.linear("fc", torch.cat(halves))
        x = x + self.attention(self.norm(f"{LAYER}.input_layernorm", x), position)
        mlp = self.sparse if f"{LAYER}.mlp.gate.weight" in self.tensors else self.dense
        return x + mlp(f"{LAYER}.mlp", self.norm(f"{LAYER}.post_attention_layernorm", x))

    def draft(self, target: Target) -> Tensor:
        """Returns one row of logits for each guess."""
        mistake, length = self.mistake, len(target.prompt_ids)
        ids = [*target.prompt_ids, target.next_token]
        tokens = ids[:-1] if mistake is Mistake.UNSHIFTED_TOKENS else ids[1:]
        hidden = target.unnormed if mistake is Mistake.UNNORMED_TARGET_STATE else target.hidden
        for position in range(length - 1):
            self.step(tokens[position], hidden[position], position)

        # The earlier positions leave only keys and values, which no expert touches.
        self.router_margin = float("inf")
        rows, token, state = [], tokens[-1], hidden[-1]
        for guess in range(GUESSES):
            if mistake is Mistake.UNCACHED_GUESS:
                self.keys, self.values = self.keys[:length], self.values[:length]
            position = length - 1 + (0 if mistake is Mistake.REPEATED_POSITION else guess)
            unnormed = self.step(token, state, position)
            normed = self.norm("norm", unnormed)
            rows.append(self.output @ normed)
            token = int(rows[-1].argmax())
            state = unnormed if mistake is Mistake.UNNORMED_CHAINED_STATE else normed
        return torch.stack(rows)


def _margin(logits: Tensor) -> float:
    top = logits.topk(2).values
    return float((top[..., 0] - top[..., 1]).min())


def _read_config(folder: Path) -> Json:
    return json.loads((folder / "config.json").read_text(encoding="utf-8"))


def _run_target(folder: Path) -> Target:
    model = load_decoder(folder)
    prompt_ids = random_prompt(parse_config(_read_config(folder)), PROMPT_TOKENS)
    states: list[Tensor] = []
    with model.model.norm.register_forward_hook(
        lambda _module, inputs, output: states.extend([inputs[0][0], output[0]])
    ):
        logits = last_logits(model, prompt_ids)
    assert _margin(logits) > MIN_TARGET_MARGIN, _margin(logits)
    return Target(model, prompt_ids, int(logits.argmax()), *states)


def _head_modules(model: Any) -> Any:
    """Returns the head as transformers' own modules, in which experts are fused."""
    decoder, size = model.model, model.config.hidden_size
    layer = decoder.layers[model.config.layer_types.index("full_attention")]
    head = torch.nn.ModuleDict(
        {
            "pre_fc_norm_embedding": copy.deepcopy(decoder.norm),
            "pre_fc_norm_hidden": copy.deepcopy(decoder.norm),
            "fc": torch.nn.Linear(2 * size, size, bias=False),
            "layers": torch.nn.ModuleList([copy.deepcopy(layer)]),
            "norm": copy.deepcopy(decoder.norm),
        }
    )
    return torch.nn.ModuleDict({"mtp": head}).eval()


def _draft_with_modules(target: Target, tensors: dict[str, Tensor]) -> Tensor:
    """Drafts with transformers' layer, RoPE and norms, on the whole sequence and with no cache."""
    model, modules = target.model, _head_modules(target.model)
    modules.load_state_dict(tensors)
    head = modules.mtp
    rows, tokens, hidden = [], [*target.prompt_ids[1:], target.next_token], target.hidden[None]
    for _ in range(GUESSES):
        length = len(tokens)
        embedded = head.pre_fc_norm_embedding(model.model.embed_tokens(torch.tensor([tokens])))
        x = head.fc(torch.cat([embedded, head.pre_fc_norm_hidden(hidden)], -1))
        rope = model.model.rotary_emb(x, torch.arange(length).expand(3, 1, -1))
        mask = torch.full((1, 1, length, length), -torch.inf).triu(1)
        state = head.norm(head.layers[0](x, position_embeddings=rope, attention_mask=mask))[:, -1:]
        rows.append(model.lm_head(state)[0, 0])
        tokens.append(int(rows[-1].argmax()))
        hidden = torch.cat([hidden, state], 1)
    return torch.stack(rows)


def _changes(target: Target, tensors: dict[str, Tensor], logits: Tensor) -> dict[str, float]:
    """Returns how far each mistake, and replacing each tensor by its mean, moves some logit."""
    heads = {mistake.name: Head(target.model, tensors, mistake) for mistake in Mistake}
    for name, tensor in tensors.items():
        flat = torch.full_like(tensor, float(tensor.mean()))
        heads[name] = Head(target.model, tensors | {name: flat}, None)
    return {name: float((head.draft(target) - logits).abs().max()) for name, head in heads.items()}


def _choose_head(target: Target) -> tuple[dict[str, Tensor], Tensor]:
    """Keeps the first seed whose guesses are clear and distinct, and expose every mistake."""
    modules = _head_modules(target.model)
    for seed in range(MAX_SEEDS):
        reseed(modules, seed, Scales())
        tensors = {name: tensor.bfloat16() for name, tensor in modules.state_dict().items()}
        head = Head(target.model, tensors, None)
        logits = head.draft(target)
        distinct = len({target.next_token, *logits.argmax(-1).tolist()}) == GUESSES + 1
        clear = _margin(logits) > MIN_MARGIN and head.router_margin > MIN_ROUTER_MARGIN
        if distinct and clear and min(_changes(target, tensors, logits).values()) > MIN_CHANGE:
            return tensors, logits
    raise AssertionError("no seed gives a sound head")


@torch.no_grad()
def make_head(name: str, source: Path) -> None:
    target = _run_target(source)
    tensors, logits = _choose_head(target)
    torch.testing.assert_close(logits, _draft_with_modules(target, tensors), rtol=0, atol=2e-5)

    folder = fresh_folder(f"heads/{name}")
    settings = _read_config(source)
    changes = {"text_config": SETTINGS} if "text_config" in settings else SETTINGS
    write_json(folder / "config.json", merged(settings, changes))
    decoder = load_file(source / "model.safetensors")
    save_file(decoder | _as_stored(tensors), folder / "model.safetensors", {"format": "pt"})
    assert torch.equal(_run_target(folder).hidden, target.hidden)

    logits_file = "head_logits.bin"
    write_f32(folder / logits_file, logits)
    write_json(
        folder / "head.json",
        {
            "prompt_ids": target.prompt_ids,
            "next_token": target.next_token,
            "guesses": logits.argmax(-1).tolist(),
            "logits_bin": logits_file,
        },
    )
    print(f"heads/{name}: smallest margin {_margin(logits):.4f}")


def make() -> None:
    for name, source in SOURCES.items():
        make_head(name, DATA / "decoders" / source)
