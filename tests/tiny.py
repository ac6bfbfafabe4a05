"""Tiny random models built from real configs, and made-up pairs."""

import json
import random

import numpy as np
import torch
import transformers as tf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from ordray.data.tokens.tokenizer import Tokens

WORDS = ["the", "a", "cat", "dog", "bird", "sat", "ran", "flew", "on", "under", "mat", "tree", "red", "blue", "and"]
CHAT = (
    "{{ bos_token }}{% for m in messages %}<|{{ m.role }}|>{{ m.content }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}"
)
SIZES = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
GEMMA = {"num_key_value_heads": 2, "head_dim": 8, "attn_logit_softcapping": 0.5, "query_pre_attn_scalar": 2}
CONFIGS = {
    "llama": lambda **more: tf.LlamaConfig(**SIZES, num_key_value_heads=2, attention_dropout=0.3, **more),
    "gpt2": lambda **more: tf.GPT2Config(n_embd=32, n_layer=2, n_head=4, **more),
    "gemma2": lambda **more: tf.Gemma2Config(**SIZES, **GEMMA, final_logit_softcapping=2.0, **more),
    "gemma2-window": lambda **more: tf.Gemma2Config(**SIZES, **GEMMA, sliding_window=6, **more),
    "recurrent": lambda **more: tf.Lfm2Config(
        **SIZES, num_key_value_heads=2, layer_types=["conv", "full_attention"], **more
    ),
    "mixture": lambda **more: tf.MixtralConfig(**SIZES, num_key_value_heads=2, num_local_experts=4, **more),
    "gpt-oss": lambda **more: tf.GptOssConfig(**SIZES, num_key_value_heads=2, head_dim=8, num_local_experts=4, **more),
    "falcon": lambda **more: tf.FalconConfig(hidden_size=32, num_hidden_layers=2, num_attention_heads=4, **more),
    "wide": lambda **more: tf.LlamaConfig(
        **SIZES | {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 4}, **more
    ),
    "widest": lambda **more: tf.LlamaConfig(**SIZES | {"hidden_size": 512}, **more),
    "bert": lambda **more: tf.BertConfig(**SIZES, **more),
}


def tokenizer(family):
    if family == "bert":
        letters = [prefix + letter for letter in "abcdefghijklmnopqrstuvwxyz0123456789" for prefix in ("", "##")]
        words = dict.fromkeys(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS, "good", "bad", *letters])
        return tf.BertTokenizer(vocab={word: index for index, word in enumerate(words)})
    core = Tokenizer(models.BPE())
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    special = ["<s>", "</s>", "<|user|>", "<|assistant|>"]
    trainer = trainers.BpeTrainer(
        vocab_size=400,
        special_tokens=special,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    core.train_from_iterator([" ".join([*WORDS, "good", "bad", *WORDS])], trainer)
    # Like the real ones: GPT-2 has no pad token and no template, and the others pad with EOS.
    extra = {} if family == "gpt2" else {"pad_token": "</s>", "chat_template": CHAT}
    return tf.PreTrainedTokenizerFast(tokenizer_object=core, bos_token="<s>", eos_token="</s>", **extra)


def save(folder, family, scorer=False, seed=0):
    """A base model, or with `scorer` a sequence classifier with one output."""
    words = tokenizer(family)
    ids = {name: getattr(words, name) for name in ("pad_token_id", "bos_token_id", "eos_token_id")}
    config = CONFIGS[family](
        vocab_size=len(words), initializer_range=0.15, **ids, **({"num_labels": 1} if scorer else {})
    )
    torch.manual_seed(seed)
    kind = (
        tf.AutoModelForSequenceClassification
        if scorer
        else tf.AutoModel
        if family == "bert"
        else tf.AutoModelForCausalLM
    )
    kind.from_config(config).save_pretrained(folder)
    words.save_pretrained(folder)
    return str(folder)


def says_b(folder):
    """A judge with little mass on the verdicts, whose generation config makes it answer `B` and end."""
    model = tf.AutoModelForCausalLM.from_pretrained(save(folder, "llama"))
    tokens = tokenizer("llama").convert_tokens_to_ids(["B", "</s>"])
    model.generation_config.sequence_bias = [[tokens[:1], 50.0], [tokens, 100.0]]
    model.save_pretrained(folder)
    return str(folder)


def rows(prompts=24, seed=0):
    """Three pairs for each prompt. A response is better the more often it says "good"."""
    rng = random.Random(seed)
    made = []
    for index in range(prompts):
        prompt = " ".join(rng.choices(WORDS, k=rng.randint(3, 9))) + f" {index}"
        texts = [
            " ".join(rng.choices(WORDS, k=rng.randint(1, 8)) + ["bad"] * (2 - level) + ["good"] * level)
            for level in range(3)
        ]
        for pair in ((0, 1), (1, 2), (0, 2)):
            a, b = rng.sample(pair, 2)
            made.append(
                {"prompt": prompt, "response_a": texts[a], "response_b": texts[b], "label": 0.5 + 0.2 * (a - b)}
            )
    return made


def swapped(pairs):
    return [
        row | {"response_a": row["response_b"], "response_b": row["response_a"], "label": round(1 - row["label"], 9)}
        for row in pairs
    ]


def write(path, pairs):
    path.write_text("".join(json.dumps(row) + "\n" for row in pairs))
    return str(path)


def sequences(seed=0, vocabulary=90):
    """Prompts with one to four responses, some of which begin alike or are a prefix of another, at several depths."""
    rng = np.random.default_rng(seed)
    made = []
    for responses in (2, 1, 4, 2):
        prompt = rng.integers(vocabulary, size=rng.integers(2, 9))
        for _ in range(responses):
            made.append(
                Tokens(np.concatenate([prompt, rng.integers(vocabulary, size=rng.integers(1, 14))]), len(prompt))
            )
    made.append(Tokens(np.append(made[2].ids, [7, 1]), made[2].start))
    for earlier in (0, 0, -1):  # later turns of a conversation
        made.append(Tokens(np.append(made[earlier].ids, rng.integers(vocabulary, size=5)), len(made[earlier].ids) + 2))
    return [made[index] for index in rng.permutation(len(made))]


def plain_output(model, tokens, output="score"):
    """One sequence through transformers' own forward pass."""
    ids, start = torch.tensor(np.array(tokens.ids), dtype=torch.long)[None], tokens.start
    if output == "logprob":
        return model(input_ids=ids).logits[0, start - 1 : -1].log_softmax(-1).gather(1, ids[0, start:, None]).sum()
    if model.config.model_type == "bert":
        return model(input_ids=ids, token_type_ids=(torch.arange(ids.shape[1]) >= start).long()[None]).logits[0, 0]
    model.config.pad_token_id = None  # so that it reads the true last token
    return model(input_ids=ids).logits[0, 0]
