"""Fusing a model's norms, MLP activations and rotary embeddings with `torch.compile`.

Only these small functions are compiled, so that attention, LoRA layers and ZeRO's hooks run as they do without it.
"""

import functools
import inspect
import types
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from ordray import private_api

_ROTARY = "apply_rotary_pos_emb"
_GATED_MLP = {"gate_proj", "up_proj", "down_proj", "act_fn"}
_ACTIVATIONS = ("act", "act_fn", "activation_fn", "intermediate_act_fn")


class Fusion:
    """Replaces the `forward` of one model's modules, and of no other's, with versions that call compiled functions.

    It starts in a checking mode. There the plain result is used, and the compiled function is only compared with it, so
    that a rank on which compiling fails still takes part in the collectives of the pass.
    """

    def __init__(self, model: nn.Module, backward: bool) -> None:
        """With `backward`, the checking mode compares gradients too."""
        self.is_checking, self._backward = True, backward
        self._modules: list[nn.Module] = []
        for module in model.modules():
            children = dict(module.named_children())
            if type(module).__name__.endswith("Norm") and not type(module).__module__.startswith("torch."):
                self._replace(module, self._per_token)  # torch's own norms are one kernel already
            elif children.keys() == _GATED_MLP:
                self._replace(module, self._gated_mlp)
            elif _ROTARY in (forward := inspect.unwrap(type(module).forward)).__code__.co_names:
                rotary = functools.partial(self._run, forward.__globals__[_ROTARY])
                self._replace(module, _with_global(forward, _ROTARY, rotary))
            else:
                for activation in (children[name] for name in _ACTIVATIONS if name in children):
                    self._replace(activation, self._per_token)
        self.objection = None if self._modules else "it has no module that ordray fuses"
        """The first fault that was found."""

    def undo(self) -> None:
        for module in self._modules:
            del module.forward

    def _replace(self, module: nn.Module, forward: Callable[..., Any]) -> None:
        if "forward" not in vars(module):  # else another library's hook has replaced it
            vars(module)["forward"] = functools.partial(forward, module)
            self._modules.append(module)

    def _per_token(self, module: nn.Module, states: Tensor) -> Tensor:
        return self._run(_own_forward, states.reshape(-1, states.shape[-1]), module).view(states.shape)

    def _gated_mlp(self, mlp: Any, states: Tensor) -> Tensor:
        gate, up = mlp.gate_proj(states), mlp.up_proj(states)
        return mlp.down_proj(self._run(_gated, gate.flatten(0, -2), up.flatten(0, -2), mlp.act_fn).view(up.shape))

    def _run(self, function: Callable[..., Any], states: Tensor, *others: Any, **options: Any) -> Any:
        """Call `function` compiled, or plain for a single token, which is a size that would compile again."""
        if states.shape[-2] < 2:
            return function(states, *others, **options)
        if not self.is_checking:
            return _call_compiled(function, states, *others, **options)
        try:
            with torch.set_grad_enabled(self._backward):
                self.objection = self.objection or _compare(function, (states, *others), options)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # a compiler may raise anything; the log gives it
            first_line = str(error).strip().partition("\n")[0][:200]
            self.objection = f"it fails with {type(error).__name__}: {first_line}"
        return function(states, *others, **options)


def _own_forward(states: Tensor, module: nn.Module) -> Tensor:
    return type(module).forward(module, states)


def _gated(gate: Tensor, up: Tensor, activation: nn.Module) -> Tensor:
    return type(activation).forward(activation, gate) * up


def _with_global(function: Any, name: str, value: object) -> Callable[..., Any]:
    """Return a copy of `function` that sees `value` as the global `name`."""
    namespace = function.__globals__ | {name: value}
    copy = types.FunctionType(function.__code__, namespace, None, function.__defaults__, function.__closure__)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


@functools.cache
def _compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    # Rounding where the plain code does keeps a policy, compiled with gradients, equal to its reference without them.
    return torch.compile(function, dynamic=True, fullgraph=True, options={"emulate_precision_casts": True})


def _call_compiled(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    with private_api.compiling_for_any_length(torch):
        return _compiled(function)(*arguments, **options)


def _compare(function: Callable[..., Any], arguments: tuple[Any, ...], options: dict[str, Any]) -> str | None:
    """Object if the compiled function's values differ from the plain one's, or in grad mode its inputs' gradients."""
    results = []
    for call in (function, functools.partial(_call_compiled, function)):
        is_state = [isinstance(argument, Tensor) and argument.ndim == arguments[0].ndim for argument in arguments]
        inputs = [
            argument.detach().requires_grad_(torch.is_grad_enabled()) if state else argument
            for argument, state in zip(arguments, is_state, strict=True)
        ]
        outputs = call(*inputs, **options)
        values = torch.cat([part.float().flatten() for part in (outputs if isinstance(outputs, tuple) else [outputs])])
        states = [tensor for tensor, state in zip(inputs, is_state, strict=True) if state and tensor.requires_grad]
        direction = torch.arange(len(values), device=values.device).sin()  # a sum would have no gradient in a norm
        results.append([values, *(torch.autograd.grad(values, states, direction) if states else ())])
    for name, expected, actual in zip(("values", "gradients", "gradients"), *results, strict=False):
        if not (actual.float() - expected.float()).norm() <= 0.03 * expected.float().norm():
            return f"it gives other {name}"
    return None
