"""Tiny random models of many architectures, run beside plain transformers. Prints the table of docs/models.md."""

import copy
import sys
from pathlib import Path

import torch
import transformers as tf

sys.path.insert(0, str(Path(__file__).parents[1]))
import tiny

from ordray.models.files.weights import DTYPES
from ordray.models.packing.probe import choose_path, try_compiling
from ordray.models.scorer import Scorer

SIZES = tiny.SIZES | {"num_key_value_heads": 2, "head_dim": 8}
WINDOW = {"sliding_window": 6}  # the texts have up to 23 tokens
MIXED = WINDOW | {"layer_types": ["sliding_attention", "full_attention"]}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
LOCAL_EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
LINEAR = {"layer_types": ["linear_attention", "full_attention"], "linear_num_key_heads": 2, "linear_num_value_heads": 2}
LINEAR |= {"linear_key_head_dim": 8, "linear_value_head_dim": 8}
LATENT = {"kv_lora_rank": 8, "q_lora_rank": 8, "qk_rope_head_dim": 4, "qk_nope_head_dim": 8, "v_head_dim": 8}
LATENT |= {"num_key_value_heads": 4, "first_k_dense_replace": 2}
ARCHITECTURES = {
    "Llama": ("llama", SIZES),
    "Mistral, past its window": ("mistral", SIZES | WINDOW),
    "Mixtral": ("mixtral", SIZES | LOCAL_EXPERTS),
    "Qwen2": ("qwen2", SIZES),
    "Qwen3": ("qwen3", SIZES),
    "Qwen3-MoE": ("qwen3_moe", SIZES | EXPERTS),
    "Gemma": ("gemma", SIZES),
    "Gemma-2, past its window": ("gemma2", SIZES | tiny.GEMMA | WINDOW),
    "Gemma-3, past its window": ("gemma3_text", SIZES | MIXED | {"query_pre_attn_scalar": 8}),
    "Phi-3, past its window": ("phi3", SIZES | WINDOW),
    "OLMo 3, past its window": ("olmo3", SIZES | MIXED),
    "Cohere 2, past its window": ("cohere2", SIZES | MIXED),
    "Granite": ("granite", SIZES | {"logits_scaling": 2.0}),
    "SmolLM3": ("smollm3", SIZES),
    "DeepSeek-V3": ("deepseek_v3", tiny.SIZES | LATENT),
    "GPT-2": ("gpt2", {"n_embd": 32, "n_layer": 2, "n_head": 4}),
    "GPT-NeoX": ("gpt_neox", tiny.SIZES),
    "OPT": ("opt", tiny.SIZES | {"ffn_dim": 48, "word_embed_proj_dim": 32, "init_std": 0.15}),
    "Qwen3.5": ("qwen3_5_text", SIZES | LINEAR),
    "Qwen3-Next": ("qwen3_next", SIZES | LINEAR | EXPERTS | {"shared_expert_intermediate_size": 16}),
    "Jamba": ("jamba", SIZES | {"attn_layer_period": 2, "attn_layer_offset": 1, "num_experts": 2}),
    "LFM2": ("lfm2", SIZES | {"layer_types": ["conv", "full_attention"]}),
    "gpt-oss": ("gpt_oss", SIZES | LOCAL_EXPERTS | WINDOW),
    "Llama 4": ("llama4_text", SIZES | LOCAL_EXPERTS | {"intermediate_size_mlp": 48, "attention_chunk_size": 6}),
    "Falcon": ("falcon", tiny.SIZES),
    "BLOOM": ("bloom", {"hidden_size": 32, "n_layer": 2, "n_head": 4}),
}


def build(name, output, seed=0):
    """In fp32, with eager attention. None if transformers has no such head for it."""
    kind, sizes = ARCHITECTURES[name]
    ids = {"vocab_size": 96, "pad_token_id": None, "bos_token_id": 1, "eos_token_id": 2}
    config = tf.AutoConfig.for_model(kind, **sizes, **ids, num_labels=1, initializer_range=0.15)
    if output == "score" and type(config) not in tf.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING:
        return None
    torch.manual_seed(seed)
    auto = tf.AutoModelForSequenceClassification if output == "score" else tf.AutoModelForCausalLM
    return auto.from_config(config, attn_implementation="eager").eval()


def in_precision(model, precision):
    """A copy, whose buffers keep their type as they do when a model is loaded."""
    model = copy.deepcopy(model)
    for weight in model.parameters():
        weight.data = weight.data.to(DTYPES[precision])
    return model


def compared(name, output, precision, compiled=False):
    """The path that ordray takes, once its values and gradients are shown to be those of one text at a time."""
    if (exact := build(name, output)) is None:
        return None
    sequences = tiny.sequences()
    scorer = Scorer(in_precision(exact, precision), output, causal=True)
    path = choose_path(scorer, DTYPES[precision], backward=True)
    if compiled:
        assert try_compiling(scorer, backward=True).compiled, scorer.compute_path
    found = _with_gradient(scorer(scorer.collate(sequences)), scorer.model)

    def plain(model):
        return _with_gradient(torch.stack([tiny.plain_output(model, each, output) for each in sequences]), model)

    rounded = plain(in_precision(exact, precision)) if precision == "bf16" else None
    for place, expected in enumerate(plain(exact)):
        # In bf16, about as near to the exact result as transformers' own bf16 is.
        allowed = 3 * (rounded[place] - expected).norm() if rounded else 1e-4 * expected.norm()
        assert (found[place] - expected).norm() <= allowed, (name, output, precision, place)
    return "packed" if path.kernel else f"padded: {path.notes[0]}"


def _with_gradient(values, model):
    (values.float() @ torch.linspace(-1, 2, len(values))).backward()
    gradients = [torch.zeros_like(each) if each.grad is None else each.grad for each in model.parameters()]
    return values.detach().float(), torch.cat([each.flatten().float() for each in gradients])


def row(name):
    paths = {
        precision: {output: compared(name, output, precision) for output in ("score", "logprob")}
        for precision in DTYPES
    }
    cells = [" or ".join(sorted(set(filter(None, each.values())))) for each in paths.values()]
    kinds = "reward, DPO" if paths["fp32"]["score"] else "DPO"
    return f"| {name} | {kinds} | {cells[0]} | {'the same' if cells[0] == cells[1] != 'packed' else cells[1]} |"


if __name__ == "__main__":
    print("| architecture | as | fp32 | bf16 |\n|---|---|---|---|")
    for name in ARCHITECTURES:
        print(row(name))
