"""Generated questions with answers of known quality, and simulated raters who vote on pairs of them."""

import itertools
import math
import random
from collections.abc import Iterator
from typing import Any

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


def rows() -> Iterator[dict[str, Any]]:
    """Yield the example data set, a row for each vote. The rows are the same on every call."""
    rng = random.Random(0)
    for (task, advice, reason), question in itertools.product(_TASKS, _QUESTIONS):
        other_advice = rng.choice([other for name, other, _ in _TASKS if name != task])
        answers = [
            (2.0, f"To {task}, {advice}, because {reason}."),
            (1.0, f"You should {advice}."),
            (0.0, f"There are many ways to {task}, and it depends."),
            (-1.0, "Sorry, I have no idea."),
            (-1.5, f"You should {other_advice}."),
        ]
        # Worse answers ramble more, so that length does not give quality away.
        answers = [
            (quality, text + "".join(rng.sample(_ASIDES, rng.randint(0, 1 + (quality < 1)))))
            for quality, text in answers
        ]
        for pair in itertools.combinations(answers, 2):
            (quality_a, a), (quality_b, b) = rng.sample(pair, 2)
            for rater in rng.sample(range(_RATERS), _VOTES_PER_PAIR):
                yield {
                    "prompt": question.format(task),
                    "response_a": a,
                    "response_b": b,
                    "rater": f"simulated-{rater:02d}",
                    "vote": _vote(rater, quality_a - quality_b, rng),
                }


def _vote(rater: int, gap: float, rng: random.Random) -> float:
    """Return the option nearest to the rater's noisy view of A's lead in quality, `gap`. Rater 0 answers at random."""
    if rater == 0:
        return rng.choice(_OPTIONS)
    share = 1 / (1 + math.exp(-rng.gauss(gap, 0.5 + rater / _RATERS)))
    return min(_OPTIONS, key=lambda option: abs(option - share))
