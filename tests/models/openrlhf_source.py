"""OpenRLHF's own classes, each from its file alone: its package would import flash-attn."""

import importlib.metadata
import logging
import sys
import types
from unittest.mock import Mock, patch

import datasets
import torch
import transformers.integrations.deepspeed  # noqa: F401  (before DeepSpeed is hidden from it)

_ABSENT = ["openrlhf", "openrlhf.models", "openrlhf.models.utils", "openrlhf.models.ring_attn_utils", "deepspeed"]


def _other_modules():
    utilities = Mock(convert_to_torch_dtype=lambda _: torch.float32)
    return dict.fromkeys(_ABSENT, Mock()) | {
        "openrlhf.utils.logging_utils": Mock(init_logger=logging.getLogger),
        "openrlhf.utils.utils": utilities,
    }


def _source(path):
    return importlib.metadata.distribution("openrlhf").locate_file(f"openrlhf/{path}").read_text()


def _module(name, package):
    module = types.ModuleType(name)
    module.__package__ = package
    module.__file__ = __file__
    sys.modules[name] = module
    return module


def reward_model(folder, **options):
    source = _source("models/model.py")
    module = _module("openrlhf_model", "openrlhf.models")
    exec(source[: source.index("import deepspeed")], vars(module))  # `patch.dict` would forget these imports
    with patch.dict(sys.modules, _other_modules()):
        exec(source, vars(module))
        return module.get_llm_for_sequence_regression(folder, "reward", attn_implementation="eager", **options).eval()


def reward_tokens(tokenizer, chats):
    """The ids that its data set gives a reward model for each conversation."""
    module = _module("openrlhf_dataset", "openrlhf.datasets")
    others = _other_modules() | {"openrlhf.datasets.utils": Mock(exist_and_not_none=lambda row, key: False)}
    with patch.dict(sys.modules, others):
        exec(_source("datasets/reward_dataset.py"), vars(module))
    keys = types.SimpleNamespace(chosen_key="chosen", rejected_key="rejected", apply_chat_template=True)
    strategy = types.SimpleNamespace(args=types.SimpleNamespace(data=keys))
    rows = datasets.Dataset.from_dict({"chosen": chats, "rejected": chats})
    pairs = module.RewardDataset(rows, tokenizer, 10_000, strategy, num_processors=None)
    return [pairs[index][0] for index in range(len(chats))]
