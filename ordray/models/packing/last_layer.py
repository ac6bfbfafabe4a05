"""Running the last layer only for the tokens whose output is read. The others still give it keys and values."""

from torch import Tensor, nn

# The parts of a decoder layer that act on each token alone, and feed no other token.
_PER_TOKEN = ("mlp", "self_attn.q_proj", "self_attn.o_proj", "attn.c_proj")


class LastLayer:
    """Hooks that narrow those parts to `rows`, and fill the other rows of their outputs with zeros."""

    def __init__(self, backbone: nn.Module, depth: int) -> None:
        self.rows: Tensor | None = None
        self._width = 0
        stacks = (module for module in backbone.modules() if isinstance(module, nn.ModuleList))
        layers = next((stack for stack in stacks if len(stack) == depth), None)
        for name, part in layers[-1].named_modules() if layers else ():
            if name in _PER_TOKEN:
                part.register_forward_pre_hook(self._narrow)
                part.register_forward_hook(self._widen)

    def _narrow(self, part: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...] | None:
        if self.rows is None:
            return None
        self._width = inputs[0].shape[1]
        return (inputs[0].index_select(1, self.rows.to(inputs[0].device)), *inputs[1:])

    def _widen(self, part: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor | None:
        if self.rows is None:
            return None
        return output.new_zeros(1, self._width, output.shape[-1]).index_copy_(1, self.rows.to(output.device), output)
