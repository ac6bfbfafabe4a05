import pytest
import tiny
import torch
from transformers import AutoModel, AutoModelForCausalLM, AutoModelForSequenceClassification

from ordray.errors import RunError
from ordray.models import attention
from ordray.models.batches import pack
from ordray.models.inference import Frozen
from ordray.models.loading import load_frozen
from ordray.models.paths import choose_path
from ordray.models.source import find_model

PATHS = {
    "llama": "packed",
    "gpt2": "packed",
    "gemma2": "packed",
    "gemma2-window": "padded (the text is longer than the attention window of 6)",
    "recurrent": "padded (packs give other values)",
    "bert": "padded (an encoder)",
}
CASES = [(family, "score") for family in PATHS if family != "recurrent"]
CASES += [(family, "logprob") for family in PATHS if family != "bert"]


@pytest.mark.parametrize("checkpointing", [False, True])
@pytest.mark.parametrize(("family", "output"), CASES)
def test_batched_values_and_gradients_equal_one_by_one(tiny_model, family, output, checkpointing):
    folder, sequences = tiny_model(family, output == "score"), tiny.sequences()
    kind = AutoModelForSequenceClassification if output == "score" else AutoModelForCausalLM
    plain = kind.from_pretrained(folder, attn_implementation="eager").eval()
    weights = torch.linspace(-1, 2, len(sequences))
    expected = torch.stack([tiny.plain_output(plain, tokens, output) for tokens in sequences])
    (expected @ weights).backward()

    scorer = load_frozen(find_model(folder, "model"), output, "fp32").requires_grad_(True)
    if checkpointing:
        scorer.model.activation_checkpointing_enable({"use_reentrant": False})
    assert choose_path(scorer, 24) == PATHS[family]
    found = scorer.train()(scorer.collate(sequences))
    (found @ weights).backward()

    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-5)
    for name, weight in plain.named_parameters():
        torch.testing.assert_close(scorer.model.get_parameter(name).grad, weight.grad, atol=1e-4, rtol=1e-4, msg=name)


@pytest.mark.parametrize("family", ["llama", "gpt2", "bert"])
def test_a_score_does_not_depend_on_its_batch(tiny_model, family):
    model, sequences = Frozen(find_model(tiny_model(family, True), "model"), "score", "fp32", 24), tiny.sequences(1)
    assert model(sequences) == pytest.approx([model([tokens])[0] for tokens in sequences], abs=1e-5)


def test_an_encoders_features_are_its_mean_states(tiny_model):
    sequences, plain = tiny.sequences(), AutoModel.from_pretrained(tiny_model("bert"))
    found = Frozen(find_model(tiny_model("bert"), "model"), "features", "fp32", 24)(sequences)
    for row, (ids, start) in zip(found, sequences, strict=True):
        states = plain(torch.tensor(ids)[None], token_type_ids=(torch.arange(len(ids)) >= start).long()[None])[0]
        assert row == pytest.approx(states[0].mean(0).detach().numpy(), abs=1e-5)


def test_a_pack_holds_a_shared_prompt_once():
    prompt = tiny.np.arange(10)
    sequences = [tiny.Tokens(tiny.np.append(prompt, response), 10) for response in ([20, 21, 22], [20, 31], [40])]
    packed = pack(sequences, every_token=False)
    assert packed.ids.tolist() == [[*range(10), 20, 21, 22, 20, 31, 40]]
    assert packed.positions.tolist() == [[*range(10), 10, 11, 12, 10, 11, 10]]


@pytest.mark.filterwarnings("ignore:flex_attention called without")
@pytest.mark.parametrize("softcap", [None, 0.7])
def test_the_gpu_attention_equals_the_cpu_one(softcap):
    packed = pack(tiny.sequences(2), every_token=True)
    torch.manual_seed(0)
    query, key, value = (torch.randn(1, heads, packed.ids.shape[1], 16) for heads in (4, 2, 2))
    expected = attention.by_segments(query, key, value, packed, 0.3, softcap, skip_unread=False)
    torch.testing.assert_close(attention.by_blocks(query, key, value, packed, 0.3, softcap), expected)


@pytest.mark.parametrize("room", [30, 3])
def test_scoring_goes_on_with_smaller_batches_when_memory_runs_out(tiny_model, room):
    model, sequences = Frozen(find_model(tiny_model("llama", True), "model"), "score", "fp32", 24), tiny.sequences()
    expected = model(sequences)

    def small_device(module, inputs):
        if inputs[0].numel() > room:
            raise torch.OutOfMemoryError

    model.scorer.model.get_input_embeddings().register_forward_pre_hook(small_device)
    if room == 3:
        with pytest.raises(RunError, match="runs out of memory on one text"):
            model(sequences)
    else:
        assert model(sequences) == pytest.approx(expected, abs=1e-5)
        assert model.budget < 2048
