"""The expert engine alone, for a program that runs the rest of a model."""

from __future__ import annotations

from typing import Any, NamedTuple

from . import _native
from .values import ALL_VRAM, TYPES, PathLike, chosen, optional_path, path_text, whole

Array = Any
"""NumPy's, or any with DLPack. None is copied, but for ids of 64 bits."""

ACTIVATIONS = {"silu": 0, "gelu": 1, "clamped": 2}


class Quantised(NamedTuple):
    """Weights in GGUF's blocks, as bytes [expert][row][byte], with the name of their type, such as "Q4_K"."""

    blocks: Array
    type: str


class LayerShape(NamedTuple):
    experts: int
    experts_used: int
    hidden: int
    width: int


class Statistics(NamedTuple):
    """As `moe_statistics` in moe/experts.h."""

    layers: int
    threads: int
    ram_bytes: int
    vram_bytes: int
    batches: int
    tokens: int
    visits: int
    gpu_batches: int
    cache_visits: int
    cache_hits: int
    cache_uploads: int
    streamed: int
    cpu_seconds: float


def _role(weights: Array | Quantised, bias: Array | None) -> tuple[Array, int | None, Array | None]:
    if isinstance(weights, Quantised):
        return weights.blocks, chosen(TYPES, weights.type, "the type"), bias
    return weights, None, bias


class Experts:
    """Holds layers of routed experts, and runs them. One thread uses it at a time, and others run meanwhile.

    With a budget of VRAM, or a placement file that names the device, that GPU caches experts and helps with prompts.
    `threads` is by default one for each physical core.
    """

    def __init__(
        self,
        *,
        placement: PathLike | None = None,
        vram_bytes: int = 0,
        device: int = 0,
        threads: int = 0,
        max_tokens: int = 512,
        reproducible: bool = False,
    ) -> None:
        self._native = _native.Experts(
            optional_path(placement),
            whole(vram_bytes, "vram_bytes", most=ALL_VRAM),
            whole(device, "device"),
            whole(threads, "threads"),
            whole(max_tokens, "max_tokens", least=1),
            bool(reproducible),
            self._gomp_parallel(),
        )

    def _gomp_parallel(self) -> int:
        """The address of that function, if OpenMP's threads are to take the place of the engine's own."""
        return 0

    def add(
        self,
        layer: int,
        gate: Array | Quantised,
        up: Array | Quantised,
        down: Array | Quantised,
        *,
        experts_used: int,
        activation: str = "silu",
        gate_bias: Array | None = None,
        up_bias: Array | None = None,
        down_bias: Array | None = None,
    ) -> None:
        """Repacks a layer's weights, which may then be freed.

        Gate and up are [expert][width][hidden], and down is [expert][hidden][width], in float32, float16 or bfloat16,
        or `Quantised`. Rows and experts may lie apart, as in halves of one array. Biases are float32, [expert][row].
        The activation is "silu", "gelu" (with tanh) or gpt-oss's "clamped".
        """
        self._native.add(
            whole(layer, "layer"),
            _role(gate, gate_bias),
            _role(up, up_bias),
            _role(down, down_bias),
            whole(experts_used, "experts_used"),
            chosen(ACTIVATIONS, activation, "the activation"),
        )

    def add_gguf(self, path: PathLike, layer: int | None = None) -> None:
        """Reads one layer of a model, or all that have experts."""
        self._native.add_gguf(path_text(path), -1 if layer is None else whole(layer, "layer"))

    def shape(self, layer: int) -> LayerShape:
        return LayerShape(*self._native.describe(whole(layer, "layer")))

    def __call__(
        self, layer: int, x: Array, ids: Array, weights: Array, *, out: Array | None = None, stream: int = 0
    ) -> Array:
        """The weighted sum of each token's experts, for any number of tokens.

        `x` is float32 [token][hidden]. `ids` and the float32 `weights` are [token][visit]. The result is `out`, or a new
        NumPy array. CUDA arrays need an `out`, and the handle of the `stream` that makes and uses them.

        An id of -1 skips that visit, and a token with no other gets zeros.
        """
        return self._native.run(whole(layer, "layer"), x, ids, weights, out, whole(stream, "stream", most=ALL_VRAM))

    def submit(
        self, layer: int, x: Array, ids: Array, weights: Array, *, out: Array | None = None, stream: int = 0
    ) -> None:
        """The first half of a call, for up to `max_tokens`. Leave the arrays alone until `wait`."""
        self._native.submit(whole(layer, "layer"), x, ids, weights, out, whole(stream, "stream", most=ALL_VRAM))

    def wait(self) -> Array:
        """Does the work, which overlaps whatever was queued on the GPU since `submit`."""
        return self._native.wait()

    @property
    def statistics(self) -> Statistics:
        return Statistics(*self._native.statistics())

    def close(self) -> None:
        """Frees the weights now. A batch in flight is dropped, which raises `Cancelled`."""
        self._native.close()

    def __enter__(self) -> Experts:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
