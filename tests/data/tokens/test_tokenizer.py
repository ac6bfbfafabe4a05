import random
from dataclasses import replace

import pytest
import tiny

from ordray.data.tokens.tokenizer import PairTokenizer
from ordray.models.files.lookup import find_model

CHAT, PLAIN, ENCODER = (
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "distilbert/distilgpt2",
    "cross-encoder/ms-marco-MiniLM-L6-v2",
)


def user(text):
    return [{"role": "user", "content": text}]


def assistant(text):
    return [{"role": "assistant", "content": text}]


def encode(reader, prompt, *responses):
    return reader.encode([user(prompt)], [[assistant(response) for response in responses]])[0]


@pytest.fixture(scope="module")
def models(tiny_model):
    names = {"chat": CHAT, "plain": PLAIN, "encoder": ENCODER, "with bos": tiny_model("llama")}
    return {kind: find_model(name, "model.name") for kind, name in names.items()}


@pytest.mark.parametrize("kind", ["chat", "with bos"])
def test_token_ids_equal_the_chat_templates(models, kind):
    reader, prompt = models[kind].pair_tokenizer(512), user("Hi") + assistant("Hello") + user("Why?")
    ids, start = reader.encode([prompt], [[assistant("Because.")]])[0].sides[0]
    assert ids.tolist() == reader.tokenizer.apply_chat_template(prompt + assistant("Because."))["input_ids"]
    assert ids[:start].tolist() == reader.tokenizer.apply_chat_template(prompt, add_generation_prompt=True)["input_ids"]


def test_a_model_without_a_template_gets_plain_turns(models):
    reader = models["plain"].pair_tokenizer(512)
    ids, start = encode(reader, "Why?", "Because.").sides[0]
    assert reader.tokenizer.decode(ids[:start]) == "User: Why?\n\nAssistant:"
    assert reader.tokenizer.decode(ids[start:]) == " Because.<|endoftext|>"


@pytest.mark.parametrize(("prompt", "response"), [("Why is that?", "Because."), ("", "Because."), ("Why?", " ")])
def test_an_encoder_reads_a_pair_of_texts(models, prompt, response):
    reader = models["encoder"].pair_tokenizer(512)
    ids, start = encode(reader, prompt, response).sides[0]
    expected = reader.tokenizer([prompt], [response])
    assert ids.tolist() == expected["input_ids"][0]
    assert [0] * start + [1] * (len(ids) - start) == expected["token_type_ids"][0]


@pytest.mark.parametrize("kind", ["chat", "plain", "encoder", "with bos"])
def test_both_sides_keep_the_same_prompt_and_both_fit(models, kind):
    rng, whole = random.Random(0), models[kind].pair_tokenizer(512)
    for _ in range(60):
        reader = models[kind].pair_tokenizer(rng.randint(8, 90))
        texts = [" ".join(rng.choices(["cat", "dog", "red"], k=rng.randint(0, 60))) for _ in range(3)]
        (a, b), cut, *_ = encode(reader, *texts)
        uncut = encode(whole, *texts).sides
        assert a.start == b.start and a.ids[: a.start].tolist() == b.ids[: b.start].tolist()
        assert max(len(a.ids), len(b.ids)) == min(reader.max_length, max(len(side.ids) for side in uncut))
        assert cut == any(len(side.ids) > reader.max_length for side in uncut)
        assert (
            a.ids[a.start - 1 : a.start + 1].tolist() == uncut[0].ids[uncut[0].start - 1 : uncut[0].start + 1].tolist()
        )
        assert encode(reader, texts[0], texts[2], texts[1]).sides[1].ids.tolist() == a.ids.tolist()
        if kind in ("encoder", "with bos"):
            assert a.ids[0] == uncut[0].ids[0]
        assert a.ids[-1] == uncut[0].ids[-1] and b.ids[-1] == uncut[1].ids[-1]


def test_a_model_with_a_lower_limit_uses_its_own(models):
    assert models["encoder"].pair_tokenizer(4096).max_length == 512


def test_tokens_do_not_depend_on_the_day(models):
    tokenizer = models["chat"].tokenizer()
    tokenizer.chat_template = "{{ date_string or strftime_now('%d %b %Y') }}"
    assert (
        tokenizer.decode(encode(PairTokenizer(tokenizer, True, 64), "Why?", "Because.").sides[0].ids) == "26 Jul 2024"
    )


@pytest.mark.parametrize("kind", ["chat", "encoder"])
def test_long_texts_are_tokenised_a_few_at_a_time_to_the_same_tokens(models, kind, monkeypatch):
    rng, reader, sizes = random.Random(0), models[kind].pair_tokenizer(32), []
    prompts = [user("cat " * rng.randint(1, 50)) for _ in range(40)]
    responses = [[assistant("dog " * rng.randint(1, 50)), assistant("red")] for _ in prompts]
    method = "_chats" if kind == "chat" else "_text_pairs"
    expected, whole = reader.encode(prompts, responses), getattr(PairTokenizer, method)
    monkeypatch.setattr("ordray.data.tokens.tokenizer._CHARACTERS_AT_ONCE", 500)
    monkeypatch.setattr(PairTokenizer, method, lambda self, *rows: sizes.append(len(rows[0])) or whole(self, *rows))
    assert repr(reader.encode(prompts, responses)) == repr(expected) and max(sizes) < 8


@pytest.mark.parametrize("kind", ["chat", "plain", "encoder", "with bos"])
def test_a_huge_text_gets_the_same_tokens_a_stretch_at_a_time(models, kind, monkeypatch):
    rng, reader = random.Random(0), models[kind].pair_tokenizer(None)

    def text():
        return " ".join(rng.choices(["cat", "żółw", "</s>", "[SEP]", "1,024."], k=rng.choice([1, 5, 300])))

    def tokens():
        return [[side.ids.tolist() for side in pair.sides] for pair in reader.encode(prompts, responses)]

    prompts = [user(text()) + assistant(text()) + user(text()) for _ in range(10)]
    responses = [[assistant(text()), assistant(text())] for _ in prompts]
    whole = tokens()
    monkeypatch.setattr("ordray.data.tokens.tokenizer._CHARACTERS_AT_ONCE", 200)
    assert tokens() == whole


@pytest.mark.parametrize("kind", ["chat", "plain", "encoder", "with bos"])
def test_pieces_are_full_and_hold_all_of_a_response_whatever_the_other_side_is(models, kind):
    rng, whole = random.Random(0), models[kind].pair_tokenizer(None)
    closing = {"chat": 2}.get(kind, 1)  # SmolLM2 closes a turn with a token and a newline
    for _ in range(60):
        reader = replace(whole, max_length=rng.randint(8, 90))
        prompt, response, other = (" ".join(rng.choices(tiny.WORDS, k=rng.randint(1, 120))) for _ in range(3))
        uncut, start = encode(whole, prompt, response).sides[0]
        side = encode(reader, prompt, response, other).sides[0]
        assert side.ids.tolist() == encode(reader, prompt, response).sides[0].ids.tolist()

        pieces = [ids.tolist() for ids, _ in reader.pieces(side)]
        assert {len(ids) for ids in pieces} == {min(len(uncut), reader.max_length)}
        assert {tuple(ids[: side.start] + ids[-closing:]) for ids in pieces} == {
            (*side.ids[: side.start], *uncut[-closing:])
        }
        *parts, last = (ids[side.start : -closing] for ids in pieces)
        before, said = [token for part in parts for token in part], uncut[start:-closing].tolist()
        assert said[: len(before)] == before and said[-len(last) :] == last
        assert len(before) < len(said) <= len(before) + len(last)
