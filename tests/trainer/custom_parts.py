"""Parts that the tests name by dotted path, as a user would."""

import itertools
import os
import signal
import time
from dataclasses import replace

from harness.trainer.learning.learner import AdamWLearner
from harness.trainer.records import Completion, Rollout
from harness.trainer.rollout.engine import fill_batch
from harness.trainer.rollout.local_sampler import LocalSampler
from harness.trainer.tasks.word_problems import WordProblems


def even_length(problem, response):
    """Splits even a random model's groups, so that there is a gradient without a warm start."""
    return float(len(response) % 2 == 0)


def always_right(problem, response):
    return 1.0


def not_a_number(problem, response):
    return float("nan")


def graded(problem, response):
    return {"even": even_length(problem, response), "length": len(response), "note": "text"}


class ScriptedSampler:
    """Answers by prompt: eight groups all right, one all wrong, one mixed. All are 5 tokens."""

    SCRIPT = [(1, 1)] * 8 + [(0, 0), (1, 0)]

    def __init__(self, config, codec):
        self.codec = codec

    def load_weights(self, weights, version):
        self.version = version

    def sample(self, prompts, sampling):
        pairs = zip(prompts, self.SCRIPT, strict=True)
        return [[self._answer(prompt, right) for right in group] for prompt, group in pairs]

    def close(self):
        pass

    def _answer(self, prompt, right):
        tokens = self.codec.encode_response(f"so so #### {prompt.problem.answer if right else '+'}")
        return Completion(tokens, (-1.0,) * len(tokens), "stop", self.version)


class AbortingSampler(LocalSampler):
    """Aborts the first i samples of group i, which leaves groups of every size."""

    def sample(self, prompts, sampling):
        return [
            [replace(c, finish="abort") if n < index else c for n, c in enumerate(group)]
            for index, group in enumerate(super().sample(prompts, sampling))
        ]


def silent_rollout(engine, step):
    return Rollout(fill_batch(engine, step).samples, {})


def one_round_rollout(engine, step):
    generated = [sample for group in engine.generate(step) for sample in group]
    trained = tuple(generated[:4])
    return Rollout(trained, engine.parts.gatherer(generated, trained))


def overlaps_then_dies(engine, step):
    """Step 2 starts before step 1 may end, and goes on sampling until step 1 has been learned."""
    started = engine.config.run_dir / "step 2 has started"
    while step == 1 and not started.exists():
        time.sleep(0.05)
    if step == 8:
        # An earlier death could take this actor's answer for step 6 with it.
        while (engine.config.run_dir / "metrics.jsonl").read_text().count("\n") < 7:
            time.sleep(0.05)
        os.kill(os.getpid(), signal.SIGKILL)
    if step != 2:
        return fill_batch(engine, step)
    groups = engine.generate(step)
    started.touch()
    for round_index in itertools.count(1):
        groups += engine.generate(step, round_index)
        if engine.version == 1:
            break
    samples = tuple(sample for group in groups[:2] + groups[-2:] for sample in group)
    return Rollout(samples, engine.parts.gatherer(samples, samples))


def no_metrics(generated, trained):
    return {}


def first_sync_only(sampler, weights, version):
    if version == 0:
        sampler.load_weights(weights, version)


def batch_centred(rewards, groups):
    return [reward - sum(rewards) / len(rewards) for reward in rewards]


class LearnerThatLogsRawReward(AdamWLearner):
    def learn(self, step, samples, advantages):
        return {**super().learn(step, samples, advantages), "rollout/raw_reward": 0.5}


class LearnerWhoseSecondRankDies(AdamWLearner):
    def learn(self, step, samples, advantages):
        if step == 2 and self.rank == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        return super().learn(step, samples, advantages)


def too_few_arguments(reward):
    return reward


def swapped_arguments(groups, rewards):
    return rewards


def own_names_and_a_default(scores, labels, scale=2.0):
    return [scale * score for score in scores]


async def coroutine(problem, response):
    return 1.0


class SamplerWithoutClose:
    __init__ = ScriptedSampler.__init__
    load_weights = ScriptedSampler.load_weights
    sample = ScriptedSampler.sample


class SamplerThatTakesNoVersion(ScriptedSampler):
    def load_weights(self, weights):
        pass


class FewProblems(WordProblems):
    """An epoch of them lasts two steps."""

    def train(self):
        return super().train()[:16]


class UnseededSampler(LocalSampler):
    """Like a server, it answers differently each time."""

    seeds = itertools.count()

    def sample(self, prompts, sampling):
        return super().sample(prompts, replace(sampling, seed=next(self.seeds)))


class LearnerWithHalfTheGradient(AdamWLearner):
    def update(self):
        for parameter in self.parameters:
            parameter.grad /= 2
        return super().update()


def linear_decay(step, config):
    return config.lr * (1 - step / config.max_steps)
