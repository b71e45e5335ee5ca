"""Puts the engine in place of the routed experts of a model from transformers 5."""

from __future__ import annotations

import ctypes
from typing import Any

import torch

from .errors import BadInput
from .experts import Experts

__all__ = ["OffloadedExperts", "offload"]


class _SharingExperts(Experts):
    """Runs on torch's own threads, which would otherwise spin against ours."""

    def _gomp_parallel(self) -> int:
        function = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
        return 0 if function is None else ctypes.cast(function, ctypes.c_void_p).value or 0


class OffloadedExperts(torch.nn.Module):
    """One layer of an engine. It has no parameters, and gives no gradients."""

    def __init__(self, engine: Experts, layer: int) -> None:
        super().__init__()
        self.engine = engine
        self.layer = layer

    def extra_repr(self) -> str:
        return str(self.engine.shape(self.layer))

    def forward(
        self, hidden_states: torch.Tensor, top_k_index: torch.Tensor, top_k_weights: torch.Tensor
    ) -> torch.Tensor:
        if self.training and hidden_states.requires_grad:
            raise BadInput("offloaded experts cannot be trained; call model.eval()")
        output = self.engine(
            self.layer,
            _on_host(hidden_states.flatten(0, -2), torch.float32),
            _on_host(top_k_index.flatten(0, -2), torch.int32),
            _on_host(top_k_weights.flatten(0, -2), torch.float32),
        )
        return torch.from_numpy(output).to(hidden_states).view_as(hidden_states)


def _on_host(tensor: torch.Tensor, dtype: torch.dtype = None) -> torch.Tensor:
    return tensor.detach().to("cpu", dtype).contiguous()


def _is_experts(module: torch.nn.Module) -> bool:
    return getattr(getattr(module, "down_proj", None), "ndim", 0) == 3


def _activation_of(module: torch.nn.Module) -> tuple[str, bool]:
    """Its name, and whether gates and values alternate. Found by trial, since a model may write it out in any way."""
    both = torch.linspace(-40, 40, 256)[torch.randperm(256, generator=torch.Generator().manual_seed(0))][None]
    both[:, ::3] /= 10
    actual = module._apply_gate(both)
    for alternate in False, True:
        gate, value = (both[:, ::2], both[:, 1::2]) if alternate else both.chunk(2, dim=-1)
        capped = gate.clamp(max=7)
        candidates = {
            "silu": torch.nn.functional.silu(gate) * value,
            "gelu": torch.nn.functional.gelu(gate, approximate="tanh") * value,
            "clamped": capped * torch.sigmoid(1.702 * capped) * (value.clamp(-7, 7) + 1),
        }
        for name, expected in candidates.items():
            if torch.allclose(actual, expected, rtol=1e-5, atol=1e-5):
                return name, alternate
    raise BadInput(f"{type(module).__name__} has an activation other than SiLU, GELU with tanh, or gpt-oss's")


def _check(module: torch.nn.Module) -> None:
    name = type(module).__name__
    if (
        not hasattr(module, "gate_up_proj")
        or not hasattr(module, "_apply_gate")
        or getattr(module, "has_post_expert_norm", False)
    ):
        raise BadInput(f"{name} is not a plain block of gate, up and down")
    for weights in module.gate_up_proj, module.down_proj:
        if weights.is_meta or weights.dtype not in (torch.float32, torch.float16, torch.bfloat16):
            raise BadInput(f"{name} has {weights.dtype} on {weights.device}; expected loaded floats of 16 or 32 bits")
    _activation_of(module)


def _add(engine: Experts, layer: int, module: torch.nn.Module) -> None:
    activation, alternate = _activation_of(module)

    def rows_of(weights: torch.Tensor) -> torch.Tensor:
        return _on_host(weights.transpose(1, 2) if module.is_transposed else weights)

    def halves(both: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return (both[:, ::2], both[:, 1::2]) if alternate else tuple(both.chunk(2, dim=1))

    biases = {}
    if module.has_bias:
        biases["gate_bias"], biases["up_bias"] = (
            _on_host(half, torch.float32) for half in halves(module.gate_up_proj_bias)
        )
        biases["down_bias"] = _on_host(module.down_proj_bias, torch.float32)
    gate, up = halves(rows_of(module.gate_up_proj))
    # Models name the number in many ways. Without it, the engine makes room for the most that it can run.
    used = getattr(module.config, "num_experts_per_tok", None)
    used = used if isinstance(used, int) else min(len(gate), 32)
    engine.add(layer, gate, up, rows_of(module.down_proj), experts_used=used, activation=activation, **biases)


def offload(model: torch.nn.Module, **options: Any) -> Experts:
    """Moves the routed experts into a new engine, one layer at a time, and returns it. The options are those of `Experts`.

    The weights keep their type. The rest of the model may then go to a GPU, and activations cross to the host and back.
    A model that cannot be offloaded is refused before anything changes. Afterwards its state dict lacks the experts.
    """
    names = [name for name, module in model.named_modules() if name and _is_experts(module)]
    if not names:
        raise BadInput(f"{type(model).__name__} has no routed experts in the form of transformers 5")
    for name in names:
        _check(model.get_submodule(name))
    engine = _SharingExperts(**{"threads": torch.get_num_threads(), **options})
    for layer, name in enumerate(names):
        _add(engine, layer, model.get_submodule(name))
        model.set_submodule(name, OffloadedExperts(engine, layer).train(model.training))
    return engine
