"""The planner: what goes where, and how fast it should run."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from . import _native
from .values import ALL_VRAM, TYPES, PathLike, chosen, optional_path, path_text, whole


@dataclass(frozen=True)
class Wishes:
    """What the caller fixes. A field overrides the placement file, and the planner chooses what is left at 0."""

    placement: PathLike | None = None
    context: int = 0
    sequences: int = 0
    batch_tokens: int = 0
    threads: int = 0
    vram_bytes: int = 0
    """The budget of each GPU."""
    key_type: str | None = None
    """Of the KV cache: f16, q8_0, q5_1 or q4_0."""
    value_type: str | None = None
    cpu_only: bool = False
    reproducible: bool = False
    spec_type: str | None = None
    """How answers are drafted: none, or a list of ngram-simple, draft-mtp and draft-simple."""
    draft_model: PathLike | None = None
    """A smaller model with the same vocabulary, or an MTP head."""
    draft_tokens: int = 0
    """The most in one draft, up to 7."""

    def _for_native(self) -> _native.Wishes:
        return _native.Wishes(
            optional_path(self.placement),
            self.key_type,
            self.value_type,
            whole(self.vram_bytes, "vram_bytes", most=ALL_VRAM),
            whole(self.context, "context"),
            whole(self.sequences, "sequences"),
            whole(self.batch_tokens, "batch_tokens"),
            whole(self.threads, "threads"),
            bool(self.cpu_only),
            bool(self.reproducible),
            self.spec_type,
            optional_path(self.draft_model),
            whole(self.draft_tokens, "draft_tokens"),
        )


@dataclass(frozen=True)
class Shape:
    """A model whose layers are all alike, for planning without its file."""

    layers: int
    hidden: int
    experts: int
    experts_used: int
    width: int
    expert_type: str = "Q4_K"
    dense_type: str = "Q8_0"
    vocabulary: int = 0
    dense_weights: int = 0
    """The number of them in one layer, outside its routed experts."""
    position_bytes: int = 0
    """Of one layer's KV cache, for each token."""

    def _for_native(self) -> _native.Shape:
        return _native.Shape(
            whole(self.layers, "layers"),
            whole(self.hidden, "hidden"),
            whole(self.experts, "experts"),
            whole(self.experts_used, "experts_used"),
            whole(self.width, "width"),
            chosen(TYPES, self.expert_type, "expert_type"),
            chosen(TYPES, self.dense_type, "dense_type"),
            whole(self.vocabulary, "vocabulary"),
            whole(self.dense_weights, "dense_weights", most=2**63),
            whole(self.position_bytes, "position_bytes"),
        )


class Memory(NamedTuple):
    """What one GPU or NUMA node holds."""

    number: int
    threads: int
    budget_bytes: int
    planned_bytes: int
    dense_bytes: int
    expert_bytes: int
    cache_bytes: int


class LayerPlace(NamedTuple):
    device: int | None
    """Of the dense part: CUDA's number, or None for the CPU."""
    gpu_experts: list[int]


@dataclass(frozen=True)
class Plan:
    context: int
    sequences: int
    batch_tokens: int
    prompt_tokens_per_second: float
    """Predicted."""
    decode_tokens_per_second: float
    """Predicted."""
    gpus: list[Memory]
    nodes: list[Memory]
    output_device: int | None
    layers: list[LayerPlace] = field(repr=False)
    text: str = field(repr=False)
    """A placement file that gives this plan again."""


def plan_of(fields: dict[str, Any]) -> Plan:
    def device(number: int) -> int | None:
        return None if number < 0 else number

    for kind in "gpus", "nodes":
        fields[kind] = [Memory(*memory) for memory in fields[kind]]
    fields["layers"] = [LayerPlace(device(number), experts) for number, experts in fields["layers"]]
    fields["output_device"] = device(fields["output_device"])
    return Plan(**fields)


def plan(
    model: PathLike | Shape, wishes: Wishes | None = None, *, topology: PathLike | None = None, gpus: str | None = None
) -> Plan:
    """Plans a GGUF file, without reading its weights, or a shape.

    The machine is this one, whose rates take a second to measure, but for what the arguments replace. `topology` is an
    hwloc XML file or a description such as "pack:2 [numa(memory=128GB)] core:22 pu:2". `gpus` lists cards or sizes,
    such as "3090,16GiB".
    """
    source = model._for_native() if isinstance(model, Shape) else path_text(model)
    return plan_of(_native.plan(source, optional_path(topology), gpus, (wishes or Wishes())._for_native()))
