"""The `model`, `loss` and `train` sections: what is trained, on which loss, and how."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from ordray.config.section import Auto, Section, Share, Trait


class Model(Section):
    name: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    """A hub name, which may end in `@REVISION`; a model folder; or a finished run."""
    kind: Literal["reward", "dpo"] = "reward"
    """A reward model, or a DPO policy."""
    tuning: Literal["full", "lora", "head"] = "full"
    """Train every weight, LoRA adapters, or only a linear head on cached features."""
    layers: PositiveInt | None = None
    """Keep at most the first so many layers of the model, in training and in the export."""
    head_penalty: PositiveFloat | Auto | None = None
    """With `head`: solve for the head under this L2 penalty, in place of taking steps. `auto` chooses on validation."""
    reference: str | None = None
    """DPO's reference model; unset, the model that training starts from."""
    lora_rank: PositiveInt = 16
    """Rank of the LoRA adapters."""
    lora_alpha: PositiveFloat = 32
    """LoRA's scaling numerator."""
    lora_targets: Literal["all-linear"] | list[str] = "all-linear"
    """Names of the layers that get adapters."""

    @property
    def solves_head(self) -> bool:
        """Return whether a penalised head is fitted to convergence, in place of the training loop."""
        return self.tuning == "head" and self.head_penalty is not None


class Loss(Section):
    name: Literal["cross-entropy", "hinge", "margin", "scaled", "rao-kupper", "ipo", "ordered-logit", "raykar"] = (
        "cross-entropy"
    )
    """The loss on a pair's margin and label."""
    margin: PositiveFloat = 2.0
    """The margin that `hinge` and `margin` ask for."""
    beta: PositiveFloat = 0.1
    """DPO's β."""
    tie_threshold: float = Field(default=2.0, gt=1)
    """λ of `rao-kupper`."""
    center: NonNegativeFloat = 0.0
    """The weight of the squared sum of a pair's two scores, which keeps rewards near zero."""
    sft_weight: NonNegativeFloat = 0.0
    """DPO: the weight of the preferred responses' mean negative log-likelihood."""
    length_normalize: bool = False
    """DPO: divide each response's log-ratio by its tokens. `ipo` always does."""
    length_control: bool = False
    """Learn a weight for the responses' lengths beside the model, whose scores then need not carry length."""

    @property
    def is_by_token(self) -> bool:
        """Return whether DPO divides each response's log-ratio by its token count."""
        return self.length_normalize or self.name == "ipo"


class Train(Section):
    lr: PositiveFloat | Auto = "auto"
    """Peak learning rate. `auto` is 1e-5 for `full` (1e-6 with DPO), 1e-4 for `lora` and 1e-3 for `head`."""
    warmup_ratio: Share = 0.1
    """Share of the steps spent in linear warm-up; cosine decay follows."""
    weight_decay: NonNegativeFloat = 1e-3
    """AdamW's weight decay."""
    max_grad_norm: NonNegativeFloat = 1.0
    """Clip the gradient to this norm; 0 turns clipping off."""
    batch_size: PositiveInt = 32
    """Pairs in a step, over all workers."""
    epochs: PositiveInt = 2
    """Passes over the training pairs."""
    max_steps: PositiveInt | None = None
    """End after this many steps, if the epochs hold more."""
    batching: Literal["shuffled", "by-prompt"] = "shuffled"
    """`by-prompt` fills a step with pairs of one prompt, so that responses they share are computed once."""
    workers: Annotated[PositiveInt | Auto, Trait.MAY_DIFFER] = 1
    """Data-parallel workers. `auto` is the fewest whose GPUs hold the model, and 1 on CPUs."""
    gpus: Annotated[Annotated[float, Field(ge=0, le=1)] | Auto, Trait.MAY_DIFFER] = "auto"
    """GPUs for each worker. `auto` is 1 if the cluster has or can add GPUs, and 0 for `head` tuning."""
    zero_stage: Annotated[Annotated[int, Field(ge=0, le=3)] | Auto, Trait.MAY_DIFFER] = "auto"
    """DeepSpeed ZeRO stage. `auto` is 3 if needed to fit, 2 for several workers or offload, 1 in bf16, else 0."""
    offload: Annotated[Literal["none", "optimizer", "all"], Trait.MAY_DIFFER] = "none"
    """Keep the optimizer's state, or at stage 3 also the weights, in host memory."""
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    """Of training and of scoring. `auto` is bf16 on GPUs from Ampere on, and where it speeds up a head; else fp32."""
    gradient_checkpointing: Annotated[bool, Trait.MAY_DIFFER] = False
    """Compute activations again in the backward pass, to save memory."""
    compile: Annotated[bool | Auto, Trait.MAY_DIFFER] = "auto"
    """Fuse norms, activations and rotary embeddings with `torch.compile`, in training and scoring. `auto` is off."""
    token_budget: Annotated[PositiveInt | Auto, Trait.MAY_DIFFER] = "auto"
    """Tokens in a micro-batch. It changes speed and memory, never the gradient. `auto` measures what fits."""
    evaluations: NonNegativeInt = 4
    """Points on the learning curve, after the one at step 0."""
    keep: Literal["last", "best"] = "last"
    """The step to export and report; `best` is the curve's best point by `sweep.metric`."""
    patience: PositiveInt | None = None
    """Stop after so many points of the curve without a new best."""
    mlflow: Annotated[str | None, Trait.MAY_DIFFER] = None
    """An MLflow tracking URI to log to."""
    wandb: Annotated[str | None, Trait.MAY_DIFFER] = None
    """A Weights & Biases project to log to."""
    checkpoint_steps: Annotated[PositiveInt | None, Trait.MAY_DIFFER] = None
    """Save a checkpoint every so many steps; unset, every ten minutes, or as rarely as keeps saving under 5%."""
