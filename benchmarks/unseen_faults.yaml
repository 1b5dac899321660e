# These faults were written by a model, without sight of the suite's checks.
# Copy this file into faults/ to make `converge audit` try them.

- name: sampling-seed-ignores-step
  mechanism: The token seed leaves out the step, so every step samples with the same random numbers.
  report: none; model-written
  stack: builtin
  patch: |
    --- a/harness/trainer/rollout/engine.py
    +++ b/harness/trainer/rollout/engine.py
    @@ -63,2 +63,2 @@
    -        token_seed = derive_seed(seed, "tokens", step, round_index)
    +        token_seed = derive_seed(seed, "tokens", round_index)
             sampling = Sampling(config.group_size, config.max_tokens, config.temperature, token_seed)

- name: filter-reads-shaped-reward
  mechanism: The filter compares shaped rewards, so a length penalty keeps all-right and all-wrong groups in.
  report: none; model-written
  stack: builtin
  needs: {params.parts.filter: mixed, params.rollout.overlong_buffer: true}
  patch: |
    --- a/harness/trainer/rollout/rewards.py
    +++ b/harness/trainer/rollout/rewards.py
    @@ -54,1 +54,1 @@
    -    return len(set(totals(sample.raw_reward for sample in group))) > 1
    +    return len(set(totals(sample.shaped_reward for sample in group))) > 1

- name: group-ids-overlap-across-rounds
  mechanism: Refill rounds reuse group numbers, so unrelated prompts are merged and share a baseline.
  report: none; model-written
  stack: builtin
  needs: {params.parts.filter: mixed}
  patch: |
    --- a/harness/trainer/rollout/engine.py
    +++ b/harness/trainer/rollout/engine.py
    @@ -66,3 +66,3 @@
    -        return self._sample(problems, sampling, first_group=round_index * config.round_size)
    +        return self._sample(problems, sampling, first_group=round_index)

         def score(self, group: int, prompt: Prompt, completion: Completion) -> Sample:

- name: advantage-divided-by-variance
  mechanism: The square root is lost, so nearly solved and nearly hopeless prompts weigh too much.
  report: none; model-written
  stack: builtin
  patch: |
    --- a/harness/trainer/learning/advantages.py
    +++ b/harness/trainer/learning/advantages.py
    @@ -22,2 +22,2 @@
    -        deviation / (math.sqrt(variances[group]) + STD_EPSILON)
    +        deviation / (variances[group] + STD_EPSILON)
             for deviation, group in zip(deviations, groups, strict=True)

- name: clip-bounds-swapped
  mechanism: The two clip ranges change places, so clip-higher widens the lower bound instead.
  report: none; model-written
  stack: builtin
  needs: {params.loss.clip_high: true, params.train.minibatches: true}
  patch: |
    --- a/harness/trainer/learning/loss.py
    +++ b/harness/trainer/learning/loss.py
    @@ -39,2 +39,2 @@
    -    bounded = ratio.clamp(1 - config.clip_low, 1 + config.clip_high)
    +    bounded = ratio.clamp(1 - config.clip_high, 1 + config.clip_low)
         return ratio * batch.advantages, bounded * batch.advantages

- name: importance-weight-inverted
  mechanism: The weight is sampler over learner, so it adds to a stale batch's bias instead of removing it.
  report: none; model-written
  stack: builtin
  needs: {params.rollout.max_staleness: true}
  patch: |
    --- a/harness/trainer/learning/loss.py
    +++ b/harness/trainer/learning/loss.py
    @@ -44,2 +44,2 @@
    -    ratio = torch.exp(batch.old_logprobs - batch.sampler_logprobs)
    +    ratio = torch.exp(batch.sampler_logprobs - batch.old_logprobs)
         return ratio.clamp(max=config.max_importance_weight)

- name: gradient-clipped-after-step
  mechanism: The optimizer steps before the gradient is clipped, so the norm is logged but never limited.
  report: none; model-written
  stack: builtin
  patch: |
    --- a/harness/trainer/learning/learner.py
    +++ b/harness/trainer/learning/learner.py
    @@ -121,3 +121,3 @@
    -        norm = torch.nn.utils.clip_grad_norm_(self.parameters, self.config.train.max_grad_norm)
             self.optimizer.step()
    +        norm = torch.nn.utils.clip_grad_norm_(self.parameters, self.config.train.max_grad_norm)
             self.optimizer.zero_grad()

- name: actors-run-one-step-too-far
  mechanism: An off-by-one hands steps out early, so batches are one version staler than max_staleness allows.
  report: none; model-written
  stack: builtin
  needs: {params.rollout.actors: true}
  patch: |
    --- a/harness/trainer/cluster/rollout_actors.py
    +++ b/harness/trainer/cluster/rollout_actors.py
    @@ -89,2 +89,2 @@
    -        last = min(version + 1 + self._config.rollout.max_staleness, self._config.last_step)
    +        last = min(version + 2 + self._config.rollout.max_staleness, self._config.last_step)
             for step in range(version + 1, last + 1):

- name: resume-overwrites-reference
  mechanism: A resume loads the checkpoint into the reference model too, which moves the KL term's anchor.
  report: none; model-written
  stack: builtin
  needs: {params.loss.kl_coef: true, controls.*.stop: true}
  patch: |
    --- a/harness/trainer/learning/learner.py
    +++ b/harness/trainer/learning/learner.py
    @@ -144,4 +144,4 @@
    -        self.policy.model.load_state_dict(
    -            {key: sharding.shard_like(value, current[key]) for key, value in saved.items()}
    -        )
    +        weights = {key: sharding.shard_like(value, current[key]) for key, value in saved.items()}
    +        for scorer in filter(None, (self.policy, self.reference)):
    +            scorer.model.load_state_dict(weights)
             moments = {

- name: token-metrics-count-padding
  mechanism: Token metrics are summed without the mask, so padding inflates entropy and the importance weight.
  report: none; model-written
  stack: builtin
  patch: |
    --- a/harness/trainer/learning/token_stats.py
    +++ b/harness/trainer/learning/token_stats.py
    @@ -36,2 +36,2 @@
    -    sums = {key: float((value * batch.mask).sum()) for key, value in values.items()}
    +    sums = {key: float(value.sum()) for key, value in values.items()}
         return TokenStats(int(batch.mask.sum()), float(loss), float(gap.max()), sums)
