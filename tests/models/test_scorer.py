import pytest
import tiny
import torch
from transformers import AutoModel, AutoModelForCausalLM, AutoModelForSequenceClassification

from ordray.errors import RunError
from ordray.models.files.lookup import find_model
from ordray.models.files.weights import load_frozen
from ordray.models.inference import Frozen
from ordray.models.packing.collate import pack, pad
from ordray.models.packing.probe import choose_path

PACKS = {"llama": True, "gpt2": True, "gemma2": True, "gemma2-window": True, "recurrent": False, "bert": False}
CASES = [(family, "score") for family in PACKS if family != "recurrent"]
CASES += [(family, "logprob") for family in PACKS if family != "bert"]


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
    assert bool(choose_path(scorer, torch.float32, backward=True).kernel) == PACKS[family]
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


def test_a_pack_holds_each_shared_prefix_once():
    prompt = tiny.np.arange(10)
    sequences = [tiny.Tokens(tiny.np.append(prompt, response), 10) for response in ([20, 21, 22], [20, 31], [40])]
    packed = pack(sequences, every_token=False)
    assert packed.ids.tolist() == [[*range(10), 20, 21, 22, 31, 40]]
    assert packed.positions.tolist() == [[*range(10), 10, 11, 12, 11, 10]]


@pytest.mark.parametrize("seed", range(20))
def test_padding_adds_at_most_a_quarter(seed):
    """The token budget counts no padding, and leaves room for that much."""
    lengths = tiny.np.random.default_rng(seed).integers(2, 700, size=seed + 1)
    batches = list(pad([tiny.Tokens(tiny.np.arange(length), 1) for length in lengths], False, 0, allowance=2048))
    assert sorted(member for batch in batches for member in batch.members.tolist()) == list(range(len(lengths)))
    assert sum(batch.ids.numel() for batch in batches) <= 1.25 * lengths.sum()


@pytest.mark.parametrize("family", ["llama", "gpt2", "bert"])
def test_large_scores_in_bf16_have_no_false_ties(tiny_model, family):
    scorer = load_frozen(find_model(tiny_model(family, True), "model"), "score", "bf16")
    choose_path(scorer, torch.bfloat16, backward=False)
    head = scorer.model.classifier if family == "bert" else scorer.model.score
    seen = []
    head.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    head.weight *= 64
    scores = torch.cat([scorer(scorer.collate([tokens])) for tokens in tiny.sequences()])
    expected = torch.nn.functional.linear(
        torch.cat(seen).double(), head.weight.double(), None if head.bias is None else head.bias.double()
    )
    assert scores.abs().max() > 16
    assert scores.tolist() == pytest.approx(expected[:, 0].tolist(), abs=1e-4)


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
