import tiny
import torch
import transformers as tf

from ordray.models.files.head import trained_head
from ordray.models.files.lookup import find_model


def test_the_gate_of_a_shared_expert_is_not_taken_for_the_head(tmp_path):
    experts = {"num_experts": 4, "moe_intermediate_size": 8, "shared_expert_intermediate_size": 8}
    config = tf.Qwen2MoeConfig(**tiny.SIZES, **experts, num_key_value_heads=2, vocab_size=400, num_labels=1)
    (model := tf.AutoModelForSequenceClassification.from_config(config)).save_pretrained(tmp_path)
    tiny.tokenizer("llama").save_pretrained(tmp_path)
    assert torch.equal(trained_head(find_model(str(tmp_path), "model.name"))[0], model.score.weight)
