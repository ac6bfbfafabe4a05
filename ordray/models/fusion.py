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
        self.is_checking = True
        self._backward = backward
        self._modules: list[nn.Module] = []
        for module in model.modules():
            self._fuse(module)
        self.objection: str | None = None
        """The first fault that was found."""
        if not self._modules:
            self.objection = "it has no module that ordray fuses"

    def _fuse(self, module: nn.Module) -> None:
        """Fuse a norm, a gated MLP's product, an attention's rotary embedding, or else the module's activations.

        To fuse is to replace a module's `forward` with one that calls a compiled function. Attention calls the rotary
        embedding as a global, so it gets a copy of its `forward` in which that global is replaced.
        """
        kind = type(module)
        is_torchs_own = kind.__module__.startswith("torch.")  # torch's norms are one kernel already
        if kind.__name__.endswith("Norm") and not is_torchs_own:
            self._replace_forward(module, self._compiled_per_token)
            return
        children = dict(module.named_children())
        if children.keys() == _GATED_MLP:
            self._replace_forward(module, self._compiled_gated_mlp)
            return
        forward = inspect.unwrap(kind.forward)
        if _ROTARY in forward.__code__.co_names:  # it calls its file's global function of that name
            compiled_rotary = functools.partial(self._run, forward.__globals__[_ROTARY])
            self._replace_forward(module, _with_global(forward, _ROTARY, compiled_rotary))
            return
        for name in _ACTIVATIONS:
            if name in children:
                self._replace_forward(children[name], self._compiled_per_token)

    def undo(self) -> None:
        for module in self._modules:
            del module.forward

    def _replace_forward(self, module: nn.Module, forward: Callable[..., Any]) -> None:
        if "forward" not in vars(module):  # else another library's hook has replaced it
            vars(module)["forward"] = functools.partial(forward, module)
            self._modules.append(module)

    def _compiled_per_token(self, module: nn.Module, states: Tensor) -> Tensor:
        return self._run(_own_forward, states.reshape(-1, states.shape[-1]), module).view(states.shape)

    def _compiled_gated_mlp(self, mlp: Any, states: Tensor) -> Tensor:
        gate = mlp.gate_proj(states)
        up = mlp.up_proj(states)
        gated = self._run(_gated, gate.flatten(0, -2), up.flatten(0, -2), mlp.act_fn)
        return mlp.down_proj(gated.view(up.shape))

    def _run(self, function: Callable[..., Any], states: Tensor, *others: Any, **options: Any) -> Any:
        """Call `function` compiled, or plain for a single token, which is a size that would compile again."""
        if states.shape[-2] < 2:
            return function(states, *others, **options)
        if not self.is_checking:
            return _call_compiled(function, states, *others, **options)
        if not self.objection:
            self.objection = self._check(function, (states, *others), options)
        return function(states, *others, **options)

    def _check(self, function: Callable[..., Any], arguments: tuple[Any, ...], options: dict[str, Any]) -> str | None:
        """Object if `function` fails to compile, or then gives other results. Running out of memory is raised."""
        try:
            with torch.set_grad_enabled(self._backward):
                return _compare(function, arguments, options)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # a compiler may raise anything; the log gives it
            first_line = str(error).strip().partition("\n")[0][:200]
            return f"it fails with {type(error).__name__}: {first_line}"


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
    plain = _values_and_gradients(function, arguments, options)
    compiled = _values_and_gradients(functools.partial(_call_compiled, function), arguments, options)
    for name, expected, actual in zip(("values", "gradients", "gradients"), plain, compiled, strict=False):
        error = (actual.float() - expected.float()).norm()
        if not error <= 0.03 * expected.float().norm():  # written so that NaN fails
            return f"it gives other {name}"
    return None


def _values_and_gradients(
    function: Callable[..., Any], arguments: tuple[Any, ...], options: dict[str, Any]
) -> list[Tensor]:
    """Return the function's outputs as one flat tensor, followed in grad mode by the gradient of each hidden state.

    The hidden states are the arguments with as many dimensions as the first, such as queries and keys.
    """
    inputs = list(arguments)
    states = []
    for index, argument in enumerate(arguments):
        if isinstance(argument, Tensor) and argument.ndim == arguments[0].ndim:
            inputs[index] = argument.detach().requires_grad_(torch.is_grad_enabled())
            states.append(inputs[index])

    outputs = function(*inputs, **options)
    if not isinstance(outputs, tuple):
        outputs = (outputs,)
    values = torch.cat([output.float().flatten() for output in outputs])
    if not torch.is_grad_enabled():
        return [values]
    # Weight the outputs unevenly: a norm's plain sum may be constant, and would then have a gradient of zero.
    uneven_weights = torch.arange(len(values), device=values.device).sin()
    return [values, *torch.autograd.grad(values, states, grad_outputs=uneven_weights)]
