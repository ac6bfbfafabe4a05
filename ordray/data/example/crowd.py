"""Generated questions with answers of known quality, and simulated raters who vote on pairs of them."""

import itertools
import math
import random
from collections.abc import Iterator
from typing import Any, NamedTuple

# (task, what helps, why)
_TASKS = [
    ("keep basil alive indoors", "give it six hours of sun and water when the soil is dry", "its roots rot easily"),
    ("get a wine stain out of a shirt", "blot it and rinse with cold water", "heat sets the stain"),
    ("fall asleep faster", "keep the room dark and go to bed at a fixed time", "the body follows a daily rhythm"),
    ("fix a flat bicycle tyre", "find the hole under water and patch the tube", "bubbles show the leak"),
    ("cook rice that is not sticky", "rinse the rice until the water runs clear", "loose starch glues the grains"),
    ("back up my photos", "keep one copy on a drive and one online", "a single disk can fail"),
    ("learn a new language", "practise a little every day", "spaced repetition builds memory"),
    ("stop a door from squeaking", "put a drop of oil on each hinge", "dry metal rubs"),
    ("start running", "alternate running and walking three times a week", "joints adapt slowly"),
    ("save money on heating", "seal the gaps around windows", "draughts carry warm air away"),
    ("choose a strong password", "join four random words", "length beats odd symbols"),
    ("keep bread fresh", "store it in a cloth bag or freeze slices", "a fridge makes it stale"),
    ("sharpen a kitchen knife", "draw it over a wet stone at a steady angle", "an even edge cuts best"),
    ("train a puppy to sit", "reward it the moment it sits", "dogs repeat what pays"),
    ("clear a blocked sink", "use a plunger, then clean the trap", "most blockages sit in the bend"),
    ("prepare for a job interview", "rehearse stories about your own work", "examples convince people"),
    ("make good coffee", "grind the beans just before brewing", "ground coffee loses its aroma"),
    ("pack light for a trip", "take clothes that match and wash them on the way", "spares go unworn"),
    ("take sharper pictures", "use a faster shutter speed", "most blur comes from shaking"),
    ("remember names", "say the name aloud when you first hear it", "using a word fixes it"),
]
_QUESTIONS = ["How do I {}?", "What is the best way to {}?", "Any tips to {}?", "I want to {}. What should I do?"]
_ASIDES = [" I hope that this helps you.", " People often ask me this sort of thing.", " Anyway, have a nice day."]
_OPTIONS = [0.0, 0.25, 0.5, 0.75, 1.0]
_RATERS = 12
_VOTES_PER_PAIR = 3


class _Answer(NamedTuple):
    quality: float
    text: str


def rows() -> Iterator[dict[str, Any]]:
    """Yield the example data set, a row for each vote. The rows are the same on every call."""
    rng = random.Random(0)
    for (task, advice, reason), question in itertools.product(_TASKS, _QUESTIONS):
        for pair in itertools.combinations(_answers(task, advice, reason, rng), 2):
            a, b = rng.sample(pair, 2)  # either may be side A
            for rater in rng.sample(range(_RATERS), _VOTES_PER_PAIR):
                yield {
                    "prompt": question.format(task),
                    "response_a": a.text,
                    "response_b": b.text,
                    "rater": f"simulated-{rater:02d}",
                    "vote": _vote(rater, a.quality - b.quality, rng),
                }


def _answers(task: str, advice: str, reason: str, rng: random.Random) -> list[_Answer]:
    """Return five answers to a question about the task, from the best to the worst, some with idle remarks added."""
    other_advice = rng.choice([other for name, other, _ in _TASKS if name != task])
    texts_by_quality = {
        2.0: f"To {task}, {advice}, because {reason}.",
        1.0: f"You should {advice}.",
        0.0: f"There are many ways to {task}, and it depends.",
        -1.0: "Sorry, I have no idea.",
        -1.5: f"You should {other_advice}.",
    }
    answers = []
    for quality, text in texts_by_quality.items():
        most_asides = 2 if quality < 1 else 1  # worse answers ramble more, so that length does not give quality away
        asides = rng.sample(_ASIDES, rng.randint(0, most_asides))
        answers.append(_Answer(quality, text + "".join(asides)))
    return answers


def _vote(rater: int, gap: float, rng: random.Random) -> float:
    """Return the option nearest to the rater's noisy view of A's lead in quality, `gap`. Rater 0 answers at random."""
    if rater == 0:
        return rng.choice(_OPTIONS)
    share = 1 / (1 + math.exp(-rng.gauss(gap, 0.5 + rater / _RATERS)))
    return min(_OPTIONS, key=lambda option: abs(option - share))
