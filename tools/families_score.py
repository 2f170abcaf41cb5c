"""Scores `experiments/families.gin`'s model on unseen pages: `python tools/families_score.py RUN`.

Beside each score is the better of two baselines that never look at the page. Both answer a
prompt from the training pages: with its commonest target, or with that of a random page.
"""

import argparse
import collections
import dataclasses
import random

import numpy as np

from udop_jax.documents import synthetic
from udop_jax.inference.engine import open_engine
from udop_jax.layers.mode import Mode
from udop_jax.objectives.prompting import Prompting
from udop_jax.objectives.question import Decoded
from udop_jax.runner import registry
from udop_jax.text.vocabulary import EOS

TRAINING_PAGES = 500


def prompt_of(example):
    return tuple(example.inputs[: example.inputs.tolist().index(EOS)].tolist())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("--split", default="test", choices=["validation", "test"])
    arguments = parser.parse_args()

    import udop_jax.tasks  # noqa: F401 (registers the Tasks)

    engine, rng = open_engine(arguments.run, Mode(), None, {}), random.Random(0)
    vocabulary, lengths = engine.model.vocabulary, engine.model.manifest.lengths
    seen = list(map(synthetic.page, synthetic.SEEDS["train"][:TRAINING_PAGES]))
    unseen = list(map(synthetic.page, synthetic.SEEDS[arguments.split]))
    for name in engine.model.manifest.tasks:
        task = registry.find(name)
        family, (metric,) = task.objective, task.predict_metric_fns
        if not isinstance(family, Prompting):
            continue
        targets = collections.defaultdict(list)
        for page in seen:
            for example in family(page, vocabulary, lengths, np.random.default_rng(0)):
                for key in (prompt_of(example), None):
                    targets[key].append(tuple(example.targets.tolist()))

        def scored(answers, family=family, metric=metric):
            return metric(*zip(*map(family.compare, unseen, answers), strict=True))

        def blind(page, pick, family=family, targets=targets):
            queries = family.queries(page, vocabulary, lengths)
            said = (pick(targets.get(prompt_of(own), targets[None])) for own in queries)
            replies = [Decoded(np.array(own), np.zeros(len(own))) for own in said]
            return family.answer(page, vocabulary, list(zip(queries, replies, strict=True)))

        def commonest(options):
            return collections.Counter(options).most_common(1)[0][0]

        baselines = [scored([blind(p, pick) for p in unseen]) for pick in (commonest, rng.choice)]
        answers = [answer for _, answer in engine.answers(family, unseen, 1)]
        shown = (
            f"{key} {value:.3f} (baseline {max(own[key] for own in baselines):.3f})"
            for key, value in scored(answers).items()
        )
        asked = [own for own in answers if len(own) > 1]
        differ = [len({repr(_without_confidence(each)) for each in own}) > 1 for own in asked]
        changes = f"; the prompt changes the answer on {np.mean(differ):.0%}" if asked else ""
        print(f"{name}: {', '.join(shown)}{changes}")


def _without_confidence(answer):
    if isinstance(answer, list):
        return [getattr(own, "box", None) for own in answer]
    return answer and dataclasses.replace(answer, confidence=0)


if __name__ == "__main__":
    main()
