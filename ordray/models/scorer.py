"""A transformers model as a function from token sequences to scores, log-probabilities or features."""

import math
from collections.abc import Sequence
from typing import Any, Literal, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint
from transformers.modeling_layers import GradientCheckpointingLayer

from ordray import private_api
from ordray.data.tokens.tokenizer import Tokens
from ordray.models.cpu_linear import speed_up_linear_layers
from ordray.models.files.head import output_layers
from ordray.models.limits import LOGIT_ROWS
from ordray.models.packing import attention
from ordray.models.packing.attention import ComputePath, LastLayer
from ordray.models.packing.collate import Batch, Pack, Padded, pack, pad
from ordray.models.process import release_freed_memory

Output = Literal["score", "logprob", "features", "head-inputs"]
"""Kind of result: a score, a response's log-probability, pooled hidden states, or the input of an encoder's head."""

_CPU_LOGITS = 1 << 24
"""The most logits in a chunk on a CPU, which needs no large matrices to be busy."""
_GPU_PADDING = 2048
_CPU_PADDING = 96


class Scorer(nn.Module):
    """A model that maps batches of token sequences to one `Output` per sequence.

    It starts on the padded path; `probe.choose_path` moves it to packs where they give the same result.
    """

    def __init__(self, model: Any, output: Output, causal: bool, head: nn.Linear | None = None) -> None:
        """Wrap `model`. Pass a `head` to turn features into scores if the model has no head of its own.

        `output` is what it returns for each sequence, and `causal` is false for an encoder.
        """
        super().__init__()
        self.model = model
        self.output = output
        self.causal = causal
        self.head = head
        self.config = model.config.get_text_config()
        self.device: torch.device = model.device
        """Device that the inputs are sent to."""
        self.compute_path = ComputePath()
        self._calls: set[attention.Call] | None = None  # collects the attention calls while a compute path is tested
        self.lockstep: int | None = None
        """Token budget of a micro-batch under ZeRO-3, where all ranks must call each layer equally often; else None."""
        self._default_attention = private_api.attention_of(model)
        self._last_layer: LastLayer | None = None
        if causal:  # hooks with which the last layer can skip the tokens whose hidden states nothing reads
            self._last_layer = LastLayer(self._backbone, self.config.num_hidden_layers)
        if output == "score":
            score_layers = [head] if head else output_layers(model).values()
            for layer in score_layers:
                # In bf16, scores above 16 are rounded to steps of 0.125, so that different responses would tie.
                layer.register_forward_hook(_recompute_in_fp32)
        speed_up_linear_layers(self._backbone)
        self.train(False)

    def use(self, path: ComputePath, calls: set[attention.Call] | None = None) -> ComputePath:
        """Switch to `path` and return it. Until the next `use`, each attention call is recorded in `calls`."""
        self.compute_path = path
        self._calls = calls
        self.model.set_attn_implementation(attention.NAME if path.kernel else self._default_attention)
        if self._last_layer:
            self._last_layer.rows = None
        return path

    @property
    def _backbone(self) -> nn.Module:
        if self.output != "logprob":
            return self.model.base_model
        decoder = self.model.get_decoder()
        if decoder is self.model:  # Llama 4 calls itself its decoder
            return self.model.model
        return decoder

    @property
    def arithmetic(self) -> str:
        """Return the device type, kernel and dtype as a string, which is equal for two scorers that round alike."""
        dtype = str(self.model.dtype).removeprefix("torch.")
        parts = [self.device.type, self.compute_path.kernel or "padded", dtype]
        if self.compute_path.compiled:
            parts.append("compiled")
        return ", ".join(parts)

    def train(self, mode: bool = True) -> Self:
        """Switch gradient checkpointing only. Dropout stays off, as a shared prefix has one pass for all responses."""
        self.training = mode
        self.model.eval()
        for layer in self.model.modules():
            if isinstance(layer, GradientCheckpointingLayer) and layer.gradient_checkpointing:
                layer.training = mode
                vars(layer).update({name: 0.0 for name in vars(layer) if name.endswith("dropout")})
        return self

    def collate(self, sequences: Sequence[Tokens], output: Output | None = None) -> list[Batch]:
        """Lay the sequences out for `forward`: as one pack, or as padded batches of similar lengths."""
        every_token = (output or self.output) == "logprob"
        batches: list[Batch]
        if self.compute_path.kernel:
            batches = [pack(sequences, every_token)]
        else:
            batches = list(pad(sequences, every_token, self._pad_id, self._padding_allowance))
        if self.device.type == "cuda":
            return [batch.map(Tensor.pin_memory) for batch in batches]
        return batches

    @property
    def _pad_id(self) -> int | None:
        """Return an encoder's pad token, or None for a causal model, for which `pad` picks one."""
        if self.causal:
            return None
        return self.config.pad_token_id or 0

    @property
    def _padding_allowance(self) -> int | None:
        """Return the most padding tokens in a batch, or None if a micro-batch must stay one batch."""
        if self.lockstep:
            return None
        return _GPU_PADDING if self.device.type == "cuda" else _CPU_PADDING

    def forward(self, batches: list[Batch], output: Output | None = None) -> Tensor:
        """Return fp32 outputs in the order given to `collate`: (sequences,), or (sequences, size) for features."""
        batches = [batch.map(lambda tensor: tensor.to(self.device, non_blocking=True)) for batch in batches]
        values = torch.cat([self._batch_outputs(batch, output or self.output).float() for batch in batches])
        members = torch.cat([batch.members for batch in batches])
        return values[members.argsort().to(values.device)]

    def score(self, features: Tensor) -> Tensor:
        """Apply the head to features of shape (sequences, size), and return scores of shape (sequences,)."""
        if self.head is not None:
            return self.head(features.to(self.head.weight))[:, 0]
        return self.model.score(features.to(self.model.dtype))[:, 0]

    def _batch_outputs(self, batch: Batch, output: Output) -> Tensor:
        if output == "logprob":
            return self._logprobs(batch)
        if output == "features":
            return self._features(batch)
        if output == "head-inputs":
            return self._head_inputs(batch)
        if self.head is None and isinstance(batch, Padded):
            return self._classifier_scores(batch)
        return self.score(self._features(batch))

    def _head_inputs(self, batch: Batch) -> Tensor:
        """Run a classifier, and return what its last linear layer was given."""
        inputs: list[Tensor] = []
        (layer,) = output_layers(self.model).values()
        with layer.register_forward_pre_hook(lambda _, arguments: inputs.extend(arguments)):
            self.model(**self._inputs(batch))
        return inputs[0]

    def _classifier_scores(self, batch: Padded) -> Tensor:
        """Return the model's own logits. It finds each last token by its config's pad id, so it gets the batch's."""
        own_pad_id = self.config.pad_token_id
        self.config.pad_token_id = batch.pad_id
        try:
            return self.model(**self._inputs(batch)).logits[:, 0]
        finally:
            self.config.pad_token_id = own_pad_id

    def _features(self, batch: Batch) -> Tensor:
        """Return a causal model's last hidden states at `batch.read`, or an encoder's mean state over all tokens."""
        states = self._backbone(**self._inputs(batch)).last_hidden_state
        if self.causal:
            return states.flatten(0, 1).index_select(0, batch.read.to(states.device))
        assert isinstance(batch, Padded)
        mask = batch.mask.to(states.device)[..., None]
        return (states.float() * mask).sum(1) / mask.sum(1)

    def _inputs(self, batch: Batch) -> dict[str, object]:
        """Return the model's keyword arguments for a batch. For a pack, also set the rows that the last layer runs.

        A pack is one row that holds many sequences, and is run by ordray's attention function, which gets `packing`. On
        a trimmed path the last layer runs only for the tokens whose states are read.
        """
        inputs: dict[str, object] = {"input_ids": batch.ids}
        if self.causal:
            inputs["use_cache"] = False
        if isinstance(batch, Padded):
            inputs["attention_mask"] = batch.mask
            if not self.causal and getattr(self.config, "type_vocab_size", 0) > 1:  # as BERT marks its second text
                inputs["token_type_ids"] = batch.in_response
            return inputs

        assert isinstance(batch, Pack) and self._last_layer and self.compute_path.kernel
        if self.compute_path.trimmed:
            self._last_layer.rows = batch.needed  # left in place after the call, for checkpointing's second pass
            trimmed_layer = self.config.num_hidden_layers - 1
        else:
            self._last_layer.rows = None
            trimmed_layer = None
        return inputs | {
            "position_ids": batch.positions,
            "attention_mask": torch.ones_like(batch.ids),  # without one, transformers waits for the device to make it
            "packing": attention.Packing(batch, self.compute_path.kernel, trimmed_layer, self._calls),
        }

    def _logprobs(self, batch: Batch) -> Tensor:
        """Return each response's summed log-probability.

        Logits exist only for response tokens, a chunk at a time, and the backward pass computes them again. `lockstep`
        is the token budget of a micro-batch under ZeRO-3, and otherwise None.
        """
        states = self._features(batch)  # (response tokens, size)
        chunk_rows = LOGIT_ROWS
        if not states.is_cuda:
            chunk_rows = min(LOGIT_ROWS, _CPU_LOGITS // self.config.vocab_size)
        tokens = self.lockstep or len(states)  # under ZeRO-3 the budget, so that all ranks have equally many chunks
        chunks = max(1, math.ceil(tokens / chunk_rows))

        def chunk_logprobs(states: Tensor, targets: Tensor) -> Tensor:
            if states.is_cpu and chunks > 1:
                # Because of their alignment, malloc cannot put these logits where the previous chunk's were. Without
                # this, the process would grow with each chunk.
                release_freed_memory()
            return self._token_logprobs(states, targets)

        parts = []
        for chunk, targets in zip(states.tensor_split(chunks), batch.targets.tensor_split(chunks), strict=True):
            if torch.is_grad_enabled():
                parts.append(checkpoint(chunk_logprobs, chunk, targets, use_reentrant=False))
            else:
                parts.append(chunk_logprobs(chunk, targets))
        by_response = torch.cat(parts).split(batch.counts)
        return torch.stack([logprobs.sum() for logprobs in by_response])

    def _token_logprobs(self, states: Tensor, targets: Tensor) -> Tensor:
        """Return each target token's log-probability, applying the model's logit scale and soft cap."""
        logits = self.model.get_output_embeddings()(states).float()
        multiplier = getattr(self.config, "logit_scale", None) or 1
        divisor = getattr(self.config, "logits_scaling", None) or 1
        scale = multiplier / divisor
        if scale != 1:
            logits = logits * scale
        cap = getattr(self.config, "final_logit_softcapping", None)
        if cap:
            logits = torch.tanh(logits / cap) * cap
        return -F.cross_entropy(logits, targets.to(logits.device), reduction="none")


def _recompute_in_fp32(layer: nn.Linear, inputs: tuple[Tensor, ...], _: Tensor) -> Tensor:
    """Recompute the output of a one-output linear layer in fp32, as a forward hook."""
    scores = (inputs[0].float() * layer.weight.float()).sum(-1, keepdim=True)  # autocast would round a matmul
    if layer.bias is None:
        return scores
    return scores + layer.bias.float()
