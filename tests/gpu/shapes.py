"""Random models in the published shapes of real ones. Without a GPU they keep their heads' count and shrink."""

import math
import os
import random

import tiny
import torch
import transformers as tf

ON_GPU = os.environ.get("ORDRAY_TEST_DEVICE") == "cuda"
DEVICE = torch.device("cuda", 0) if ON_GPU else torch.device("cpu")


def _sizes(hidden, mlp, layers, heads, key_heads, head_size, vocabulary):
    return {
        "hidden_size": hidden,
        "intermediate_size": mlp,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": key_heads,
        "head_dim": head_size,
        "vocab_size": vocabulary,
    }


MODELS = {
    "Llama-3.2-1B": lambda **more: tf.LlamaConfig(
        **_sizes(2048, 8192, 16, 32, 8, 64, 128_256) | more, tie_word_embeddings=True
    ),
    "Gemma-2-2B": lambda **more: tf.Gemma2Config(**_sizes(2304, 9216, 26, 8, 4, 256, 256_000) | more),
    "Qwen3-8B": lambda **more: tf.Qwen3Config(**_sizes(4096, 12_288, 36, 32, 8, 128, 151_936) | more),
}
SHRUNK = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "head_dim": 16, "vocab_size": 512}
BYTES_A_WEIGHT = 32  # training takes 18, and the activations need room


def build(name, kind, most_layers=None):
    """A `reward` model or a `dpo` policy in bf16, with as many of its layers as the GPU has room to train."""
    auto = tf.AutoModelForCausalLM if kind == "dpo" else tf.AutoModelForSequenceClassification
    settings = {"num_labels": 1, "pad_token_id": 0, "bos_token_id": 0, "eos_token_id": 1}
    layers = _layers_that_fit(name, most_layers) if ON_GPU else 2
    torch.manual_seed(0)
    with DEVICE:
        config = MODELS[name](**settings | ({"num_hidden_layers": layers} if ON_GPU else SHRUNK))
        return auto.from_config(config, dtype=torch.bfloat16)


def _layers_that_fit(name, most):
    config, room = MODELS[name](), torch.cuda.get_device_properties(DEVICE).total_memory / BYTES_A_WEIGHT
    with torch.device("meta"):
        model = tf.AutoModelForCausalLM.from_config(config)
    each = sum(weight.numel() for weight in model.model.layers[0].parameters())
    too_many = math.ceil(max(model.num_parameters() - room, 0) / each)
    return min(max(config.num_hidden_layers - too_many, 2), most or config.num_hidden_layers)


def rows(count, prompt=100, response=40):
    """Pairs of about a word a token, with lengths spread as in chat data around these medians; shorter on a CPU."""
    rng = random.Random(0)

    def text(median):
        words = min(rng.lognormvariate(math.log(median), 0.7), 4 * median) / (1 if ON_GPU else 8)
        return " ".join(rng.choices(tiny.WORDS, k=math.ceil(words)))

    return [
        {
            "prompt": f"{index} {text(prompt)}",
            "response_a": f"good {text(response)}",
            "response_b": f"bad {text(response)}",
            "label": 1.0,
        }
        for index in range(count)
    ]
