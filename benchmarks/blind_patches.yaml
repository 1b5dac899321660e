# A model wrote these from the trainer's source alone, after the comparison's rule was frozen.

- name: epochs-share-one-shuffle
  mechanism: The shuffle's seed never advances, so every epoch repeats the first one's order.
  report: none; model-written
  stack: builtin
  recipes: gsm8k-cpu
  patch: |
    --- a/harness/trainer/rollout/order.py
    +++ b/harness/trainer/rollout/order.py
    @@ -15,7 +15,7 @@
     def draw(size: int, count: int, step: int, seed: int) -> list[int]:
         """The step's `count` indices on a walk through `size` items, reshuffled each epoch."""
         places = (divmod(place, size) for place in range((step - 1) * count, step * count))
    -    return [int(_shuffled(size, derive_seed(seed, epoch))[index]) for epoch, index in places]
    +    return [int(_shuffled(size, derive_seed(seed, 0))[index]) for _, index in places]


     @lru_cache(maxsize=32)

- name: data-cursor-falls-one-short
  mechanism: The data cursor advances by one too few, so each step repeats the last problem of the step before.
  report: none; model-written
  stack: builtin
  recipes: clevr-cpu
  patch: |
    --- a/harness/trainer/rollout/order.py
    +++ b/harness/trainer/rollout/order.py
    @@ -13,9 +13,10 @@


     def draw(size: int, count: int, step: int, seed: int) -> list[int]:
         """The step's `count` indices on a walk through `size` items, reshuffled each epoch."""
    -    places = (divmod(place, size) for place in range((step - 1) * count, step * count))
    +    start = (step - 1) * (count - 1)
    +    places = (divmod(place, size) for place in range(start, start + count))
         return [int(_shuffled(size, derive_seed(seed, epoch))[index]) for epoch, index in places]


     @lru_cache(maxsize=32)

- name: sampler-applies-default-top-k
  mechanism: The sampler draws from the 20 likeliest tokens only, but reports the probabilities of the whole distribution.
  report: none; model-written
  stack: builtin
  recipes: clevr-cpu
  patch: |
    --- a/harness/trainer/rollout/local_sampler.py
    +++ b/harness/trainer/rollout/local_sampler.py
    @@ -71,5 +71,6 @@
         logprobs = torch.log_softmax(logits.float() / (temperature or 1.0), dim=-1)
         if temperature:
    -        chosen = torch.multinomial(logprobs.exp(), 1, generator=rng)
    +        floor = logprobs.topk(min(20, logprobs.shape[-1])).values[:, -1:]
    +        chosen = torch.multinomial(logprobs.exp() * (logprobs >= floor), 1, generator=rng)
         else:
             chosen = logprobs.argmax(dim=-1, keepdim=True)

- name: sampler-reports-untempered-logprobs
  mechanism: The sampler draws at the set temperature, but reports log-probabilities at a temperature of 1.
  report: none; model-written
  stack: builtin
  recipes: gsm8k-cpu
  patch: |
    --- a/harness/trainer/rollout/local_sampler.py
    +++ b/harness/trainer/rollout/local_sampler.py
    @@ -72,4 +72,5 @@
         if temperature:
             chosen = torch.multinomial(logprobs.exp(), 1, generator=rng)
    +        logprobs = torch.log_softmax(logits.float(), dim=-1)
         else:
             chosen = logprobs.argmax(dim=-1, keepdim=True)

- name: sampler-logprobs-sent-in-half-precision
  mechanism: The sampler's log-probabilities pass through float16, which puts noise into every importance weight.
  report: none; model-written
  stack: builtin
  recipes: clevr-cpu
  patch: |
    --- a/harness/trainer/rollout/local_sampler.py
    +++ b/harness/trainer/rollout/local_sampler.py
    @@ -46,5 +46,5 @@
             for length in range(1, sampling.max_tokens + 1):
                 chosen, logprob = _choose(text.logits, sampling.temperature, generator)
    -            picks = zip(running.tolist(), chosen.tolist(), logprob.tolist(), strict=True)
    +            picks = zip(running.tolist(), chosen.tolist(), logprob.half().tolist(), strict=True)
                 for row, token, value in picks:
                     tokens[row].append(token)

- name: overlong-penalty-starts-a-token-late
  mechanism: The length penalty leaves one token uncounted, so it starts late and never reaches its full size.
  report: none; model-written
  stack: builtin
  recipes: glm-async-cpu
  patch: |
    --- a/harness/trainer/rollout/rewards.py
    +++ b/harness/trainer/rollout/rewards.py
    @@ -37,5 +37,5 @@
     def penalise_overlong(reward: Reward, completion: Completion, config: RolloutConfig) -> Reward:
         """DAPO's soft overlong penalty (Yu et al., 2025): it grows over the last tokens allowed."""
    -    excess = len(completion.tokens) - (config.max_tokens - config.overlong_buffer)
    +    excess = len(completion.tokens) - 1 - (config.max_tokens - config.overlong_buffer)
         if not config.overlong_buffer or excess <= 0:
             return reward

- name: verifier-accepts-answer-anywhere
  mechanism: The verifier looks for the answer anywhere in the response, so a response that goes on past it is rewarded too.
  report: none; model-written
  stack: builtin
  recipes: clevr-cpu
  patch: |
    --- a/harness/trainer/tasks/verifiers.py
    +++ b/harness/trainer/tasks/verifiers.py
    @@ -13,7 +13,7 @@

     def last_word(problem: Problem, response: str) -> float:
         """1 if the response ends in the answer, whatever its case or punctuation; "two" is "2"."""
    -    return float(_words(response)[-1:] == [problem.answer.lower()])
    +    return float(problem.answer.lower() in _words(response))


     def final_number(problem: Problem, response: str) -> dict[str, float]:

- name: advantage-uses-sample-deviation
  mechanism: The group's variance gets Bessel's correction, so every advantage is slightly too small.
  report: none; model-written
  stack: builtin
  recipes: clevr-cpu
  patch: |
    --- a/harness/trainer/learning/advantages.py
    +++ b/harness/trainer/learning/advantages.py
    @@ -19,4 +19,7 @@
         deviations = centred(rewards, groups)
         variances = group_means([deviation * deviation for deviation in deviations], groups)
    +    for group in variances:
    +        size = groups.count(group)
    +        variances[group] *= size / max(size - 1, 1)
         return [
             deviation / (math.sqrt(variances[group]) + STD_EPSILON)

- name: advantage-epsilon-raised
  mechanism: The epsilon added to the standard deviation is 1e-4 instead of 1e-6, which shrinks every advantage a little.
  report: none; model-written
  stack: builtin
  recipes: clevr-cpu
  patch: |
    --- a/harness/trainer/learning/advantages.py
    +++ b/harness/trainer/learning/advantages.py
    @@ -5,7 +5,7 @@

     from harness.trainer.records import mean

    -STD_EPSILON = 1e-6
    +STD_EPSILON = 1e-4


     def centred(rewards: Sequence[float], groups: Sequence[int]) -> list[float]:

- name: loss-averaged-per-micro-batch
  mechanism: Each micro-batch is averaged over its own tokens, so accumulation gives more weight to those with short responses.
  report: none; model-written
  stack: builtin
  recipes: clevr-cpu
  patch: |
    --- a/harness/trainer/learning/learner.py
    +++ b/harness/trainer/learning/learner.py
    @@ -77,5 +77,5 @@
         def split(self, minibatch: Sequence[tuple[Sample, float]]) -> list[MicroBatch]:
             """This rank's micro-batches of a minibatch of samples and their advantages."""
    -        tokens = sum(len(sample.completion.tokens) for sample, _ in minibatch)
    +        pieces = self.ranks * self.config.train.accumulation_steps
             own = _chunks(minibatch, self.ranks)[self.rank]
             micro_batches = []
    @@ -85,4 +85,5 @@
                 responses, mask = pad_right([s.completion.tokens for s in samples], self.device)
                 logprobs, _ = pad_right([s.completion.logprobs for s in samples], self.device)
    +            tokens = int(mask.sum()) * pieces
                 by_sample = self.config.loss.average == "sample"
                 divisor = mask.sum(dim=1, keepdim=True) * len(minibatch) if by_sample else tokens

- name: stop-token-masked-as-padding
  mechanism: The loss mask drops every token with the padding id, which is also the stop token's, so stopping is never trained.
  report: none; model-written
  stack: builtin
  recipes: clevr-cpu
  patch: |
    --- a/harness/trainer/learning/learner.py
    +++ b/harness/trainer/learning/learner.py
    @@ -87,5 +87,5 @@
                 by_sample = self.config.loss.average == "sample"
                 divisor = mask.sum(dim=1, keepdim=True) * len(minibatch) if by_sample else tokens
    -            mask = mask & bool(chunk)
    +            mask = mask & (responses != 0) & bool(chunk)
                 micro_batches.append(
                     MicroBatch(

- name: kl-log-ratio-reversed
  mechanism: The KL estimator takes its log-ratio the wrong way round, which agrees with the right one only to second order.
  report: none; model-written
  stack: builtin
  recipes: gsm8k-cpu
  patch: |
    --- a/harness/trainer/learning/loss.py
    +++ b/harness/trainer/learning/loss.py
    @@ -48,4 +48,4 @@
     def kl_estimate(logprobs: Tensor, reference_logprobs: Tensor) -> Tensor:
         """The estimator of KL(policy || reference) that GRPO uses, which is never negative."""
    -    log_ratio = reference_logprobs - logprobs
    +    log_ratio = logprobs - reference_logprobs
         return torch.expm1(log_ratio) - log_ratio

- name: importance-weight-truncated-on-both-sides
  mechanism: The importance weight is bounded from below as well, so stale tokens that have become unlikely weigh too much.
  report: none; model-written
  stack: builtin
  recipes: glm-async-cpu
  patch: |
    --- a/harness/trainer/learning/loss.py
    +++ b/harness/trainer/learning/loss.py
    @@ -42,7 +42,7 @@

     def importance_weights(batch: TokenBatch, config: LossConfig) -> Tensor:
         ratio = torch.exp(batch.old_logprobs - batch.sampler_logprobs)
    -    return ratio.clamp(max=config.max_importance_weight)
    +    return ratio.clamp(1 / config.max_importance_weight, config.max_importance_weight)


     def kl_estimate(logprobs: Tensor, reference_logprobs: Tensor) -> Tensor:

- name: gradient-rounded-to-bfloat16
  mechanism: The gradient passes through a bfloat16 buffer before the update, and loses all but eight bits of precision.
  report: none; model-written
  stack: builtin
  recipes: clevr-cpu
  patch: |
    --- a/harness/trainer/learning/learner.py
    +++ b/harness/trainer/learning/learner.py
    @@ -127,4 +127,7 @@
         def update(self) -> float:
             """Apply the accumulated gradient, and return its norm before clipping."""
    +        for parameter in self.parameters:
    +            if parameter.grad is not None:
    +                parameter.grad.copy_(parameter.grad.bfloat16())
             norm = torch.nn.utils.clip_grad_norm_(self.parameters, self.config.train.max_grad_norm)
             self.optimizer.step()

- name: gradient-kept-between-minibatches
  mechanism: The gradient is cleared once a step, so the second minibatch's update includes the first one's gradient.
  report: none; model-written
  stack: builtin
  recipes: gsm8k-cpu
  patch: |
    --- a/harness/trainer/learning/learner.py
    +++ b/harness/trainer/learning/learner.py
    @@ -65,6 +65,7 @@
                 stats += [self.accumulate(micro) for micro in micro_batches]
                 grad_norms.append(self.update())
                 first = first or self._checksums(stats, grad_norms[0], before)
    +        self.optimizer.zero_grad()
             limit = self.config.train.max_grad_norm
             return {
                 **summarise(sharding.from_all_ranks(stats), updates=len(minibatches)),
    @@ -128,7 +129,6 @@
             """Apply the accumulated gradient, and return its norm before clipping."""
             norm = torch.nn.utils.clip_grad_norm_(self.parameters, self.config.train.max_grad_norm)
             self.optimizer.step()
    -        self.optimizer.zero_grad()
             return float(sharding.whole(norm))

         def weights(self) -> Weights:

- name: default-weight-decay-left-on
  mechanism: The optimizer is built without a weight decay argument, so AdamW's default of 0.01 applies.
  report: none; model-written
  stack: builtin
  recipes: clevr-cpu
  patch: |
    --- a/harness/trainer/learning/learner.py
    +++ b/harness/trainer/learning/learner.py
    @@ -51,5 +51,5 @@
             self.policy = sharding.place(ResponseScorer(model), self.device)
             self.parameters = list(self.policy.parameters())
    -        self.optimizer = torch.optim.AdamW(self.parameters, weight_decay=0.0, fused=True)
    +        self.optimizer = torch.optim.AdamW(self.parameters, fused=True)

         def learn(self, step: int, samples: Sequence[Sample], advantages: Sequence[float]) -> Metrics:

- name: adam-second-moment-decays-faster
  mechanism: Adam's second beta is 0.99 instead of 0.999, so the second moment forgets ten times as fast.
  report: none; model-written
  stack: builtin
  recipes: clevr-cpu
  patch: |
    --- a/harness/trainer/learning/learner.py
    +++ b/harness/trainer/learning/learner.py
    @@ -51,5 +51,7 @@
             self.policy = sharding.place(ResponseScorer(model), self.device)
             self.parameters = list(self.policy.parameters())
    -        self.optimizer = torch.optim.AdamW(self.parameters, weight_decay=0.0, fused=True)
    +        self.optimizer = torch.optim.AdamW(
    +            self.parameters, betas=(0.9, 0.99), weight_decay=0.0, fused=True
    +        )

         def learn(self, step: int, samples: Sequence[Sample], advantages: Sequence[float]) -> Metrics:

- name: warm-up-lasts-one-step-longer
  mechanism: The warm-up divides by one step too many, so the learning rate reaches its peak a step late.
  report: none; model-written
  stack: builtin
  recipes: gsm8k-cpu
  patch: |
    --- a/harness/trainer/learning/learner.py
    +++ b/harness/trainer/learning/learner.py
    @@ -178,7 +178,7 @@

     def constant_after_warmup(step: int, config: TrainerConfig) -> float:
         """A linear warm-up that starts above 0, so that the first step is not wasted."""
    -    return config.lr * min(1.0, step / max(config.train.lr_warmup_steps, 1))
    +    return config.lr * min(1.0, step / (config.train.lr_warmup_steps + 1))


     def _chunks(items: Sequence[Item], count: int) -> list[Sequence[Item]]:

- name: weight-sync-skips-vectors
  mechanism: Weight syncs after the first carry only matrices, so the sampler keeps its first norm weights and biases.
  report: none; model-written
  stack: builtin
  recipes: clevr-cpu
  patch: |
    --- a/harness/trainer/rollout/local_sampler.py
    +++ b/harness/trainer/rollout/local_sampler.py
    @@ -21,9 +21,13 @@
             torch.nn.Module.to(self.model, self.device)
             self.stop_tokens = codec.stop_tokens
             self.version = 0
    +        self._loaded = False

         def load_weights(self, weights: Weights, version: int) -> None:
    -        self.model.load_state_dict(weights)
    +        if self._loaded:
    +            weights = {key: value for key, value in weights.items() if value.ndim > 1}
    +        self.model.load_state_dict(weights, strict=not self._loaded)
    +        self._loaded = True
             self.version = version

         def sample(self, prompts: Sequence[Prompt], sampling: Sampling) -> list[list[Completion]]:

- name: resume-resets-adam-step-count
  mechanism: A resume restores Adam's moments but not its step count, so bias correction starts over.
  report: none; model-written
  stack: builtin
  recipes: gsm8k-cpu
  patch: |
    --- a/harness/trainer/learning/learner.py
    +++ b/harness/trainer/learning/learner.py
    @@ -156,6 +156,8 @@
                 index: {k: sharding.shard_like(v, self.parameters[index]) for k, v in values.items()}
                 for index, values in state["optimizer"].items()
             }
    +        for values in moments.values():
    +            values["step"] = torch.zeros_like(values["step"])
             self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": moments})

         def _checksums(self, stats: list[TokenStats], grad_norm: float, before: Tensor) -> Metrics:

- name: gradient-averaged-twice-over-ranks
  mechanism: The loss is not scaled to undo FSDP's averaging, so two ranks give half the gradient.
  report: none; model-written
  stack: builtin
  recipes: gsm8k-cpu
  patch: |
    --- a/harness/trainer/learning/learner.py
    +++ b/harness/trainer/learning/learner.py
    @@ -112,7 +112,7 @@
             )
             token_losses = self.parts.loss(batch, self.config.loss) * micro.shares
             loss = token_losses.sum()
    -        (loss * self.ranks).backward()  # FSDP averages over ranks, and the shares want a sum
    +        loss.backward()
             return measure(batch, entropy, token_losses, self.config.loss)

         def logprobs(self, scorer: ResponseScorer, micro: MicroBatch) -> tuple[Tensor, Tensor]:

- name: evaluation-samples-at-training-temperature
  mechanism: Evaluation samples at the training temperature instead of decoding greedily.
  report: none; model-written
  stack: builtin
  recipes: clevr-cpu
  patch: |
    --- a/harness/trainer/rollout/engine.py
    +++ b/harness/trainer/rollout/engine.py
    @@ -92,5 +92,5 @@
             """The raw reward of one greedy response to each held-out problem."""
             config = self.config.rollout
    -        greedy = Sampling(group_size=1, max_tokens=config.max_tokens, temperature=0.0, seed=0)
    +        greedy = Sampling(1, config.max_tokens, config.temperature, seed=0)
             chunk = config.round_size * config.group_size  # no more rows at once than training has
             name = f"evaluation-{self.version}"

- name: gradient-norm-logged-after-clipping
  mechanism: The logged gradient norm is the clipped one, so it never shows a value above the limit.
  report: none; model-written
  stack: builtin
  recipes: clevr-cpu
  patch: |
    --- a/harness/trainer/learning/learner.py
    +++ b/harness/trainer/learning/learner.py
    @@ -69,5 +69,5 @@
             return {
                 **summarise(sharding.from_all_ranks(stats), updates=len(minibatches)),
    -            "train/grad_norm": Mean(mean(grad_norms), "updates"),
    +            "train/grad_norm": Mean(mean(min(norm, limit) for norm in grad_norms), "updates"),
                 "train/grad_clipped_share": Mean(mean(norm > limit for norm in grad_norms), "updates"),
                 "train/lr": self.optimizer.param_groups[0]["lr"],

- name: truncation-metric-counts-finished-responses
  mechanism: The truncated share is read from lengths, so a response that stops on its last allowed token counts as cut off.
  report: none; model-written
  stack: builtin
  recipes: clevr-cpu
  patch: |
    --- a/harness/trainer/rollout/gatherer.py
    +++ b/harness/trainer/rollout/gatherer.py
    @@ -17,4 +17,5 @@
         completions = [sample.completion for sample in generated]
         lengths = [len(c.tokens) for c in completions if c.finish != "abort"]
    +    longest = max(lengths, default=0)

         over_samples: dict[str, Sequence[float]] = {
    @@ -29,5 +30,5 @@
             ],
             "rollout/response_length": lengths,
    -        "rollout/truncated_share": [c.finish == "length" for c in completions],
    +        "rollout/truncated_share": [length == longest for length in lengths],
             "rollout/aborted_share": [c.finish == "abort" for c in completions],
             "rollout/unscored_share": [sample.raw_reward is None for sample in generated],

- name: draw-written-as-a-loop
  mechanism: The walk through the problems is a loop instead of two comprehensions.
  report: none; model-written
  stack: builtin
  recipes: clevr-cpu
  harmless: true
  patch: |
    --- a/harness/trainer/rollout/order.py
    +++ b/harness/trainer/rollout/order.py
    @@ -14,8 +14,12 @@

     def draw(size: int, count: int, step: int, seed: int) -> list[int]:
         """The step's `count` indices on a walk through `size` items, reshuffled each epoch."""
    -    places = (divmod(place, size) for place in range((step - 1) * count, step * count))
    -    return [int(_shuffled(size, derive_seed(seed, epoch))[index]) for epoch, index in places]
    +    indices = []
    +    for place in range((step - 1) * count, step * count):
    +        epoch, index = divmod(place, size)
    +        order = _shuffled(size, derive_seed(seed, epoch))
    +        indices.append(int(order[index]))
    +    return indices


     @lru_cache(maxsize=32)

- name: group-scales-computed-once
  mechanism: Each group's divisor is computed once instead of once for each sample.
  report: none; model-written
  stack: builtin
  recipes: clevr-cpu
  harmless: true
  patch: |
    --- a/harness/trainer/learning/advantages.py
    +++ b/harness/trainer/learning/advantages.py
    @@ -18,10 +18,8 @@
         """Centred, then divided by the group's population standard deviation."""
         deviations = centred(rewards, groups)
         variances = group_means([deviation * deviation for deviation in deviations], groups)
    -    return [
    -        deviation / (math.sqrt(variances[group]) + STD_EPSILON)
    -        for deviation, group in zip(deviations, groups, strict=True)
    -    ]
    +    scales = {group: math.sqrt(variance) + STD_EPSILON for group, variance in variances.items()}
    +    return [deviation / scales[group] for deviation, group in zip(deviations, groups, strict=True)]


     def group_means(values: Sequence[float], groups: Sequence[int]) -> dict[int, float]:

- name: trainable-samples-moved-to-a-helper
  mechanism: The choice of a group's trainable samples moves into a function of its own.
  report: none; model-written
  stack: builtin
  recipes: gsm8k-cpu
  harmless: true
  patch: |
    --- a/harness/trainer/rollout/engine.py
    +++ b/harness/trainer/rollout/engine.py
    @@ -138,7 +138,5 @@
             for group in engine.generate(step, round_index):
                 generated += group
    -            scored = [sample for sample in group if sample.raw_reward is not None]
    -            if config.drop_truncated:  # DAPO's overlong filtering
    -                scored = [sample for sample in scored if sample.completion.finish != "length"]
    +            scored = _trainable(group, config.drop_truncated)
                 if scored and engine.parts.filter(scored):
                     kept.append(scored)
    @@ -149,4 +147,11 @@


    +def _trainable(group: Sequence[Sample], drop_truncated: bool) -> list[Sample]:
    +    scored = [sample for sample in group if sample.raw_reward is not None]
    +    if drop_truncated:  # DAPO's overlong filtering
    +        return [sample for sample in scored if sample.completion.finish != "length"]
    +    return scored
    +
    +
     def push_weights(sampler: Sampler, weights: Weights, version: int) -> None:
         sampler.load_weights(weights, version)

- name: token-batch-built-by-keyword
  mechanism: The token batch is built with keyword arguments instead of positional ones.
  report: none; model-written
  stack: builtin
  recipes: clevr-cpu
  harmless: true
  patch: |
    --- a/harness/trainer/learning/learner.py
    +++ b/harness/trainer/learning/learner.py
    @@ -109,5 +109,10 @@
             old = logprobs.detach() if micro.old_logprobs is None else micro.old_logprobs
             batch = TokenBatch(
    -            logprobs, old, micro.sampler_logprobs, reference, micro.advantages, micro.mask
    +            logprobs=logprobs,
    +            old_logprobs=old,
    +            sampler_logprobs=micro.sampler_logprobs,
    +            reference_logprobs=reference,
    +            advantages=micro.advantages,
    +            mask=micro.mask,
             )
             token_losses = self.parts.loss(batch, self.config.loss) * micro.shares

- name: sampler-normalises-by-logsumexp
  mechanism: The sampler subtracts logsumexp instead of calling log_softmax.
  report: none; model-written
  stack: builtin
  recipes: clevr-cpu
  harmless: true
  patch: |
    --- a/harness/trainer/rollout/local_sampler.py
    +++ b/harness/trainer/rollout/local_sampler.py
    @@ -69,5 +69,6 @@

     def _choose(logits: Tensor, temperature: float, rng: torch.Generator) -> tuple[Tensor, Tensor]:
    -    logprobs = torch.log_softmax(logits.float() / (temperature or 1.0), dim=-1)
    +    scaled = logits.float() / (temperature or 1.0)
    +    logprobs = scaled - torch.logsumexp(scaled, dim=-1, keepdim=True)
         if temperature:
             chosen = torch.multinomial(logprobs.exp(), 1, generator=rng)

- name: sampler-shifts-logits-before-temperature
  mechanism: The sampler subtracts the largest logit before it divides by the temperature.
  report: none; model-written
  stack: builtin
  recipes: gsm8k-cpu
  harmless: true
  patch: |
    --- a/harness/trainer/rollout/local_sampler.py
    +++ b/harness/trainer/rollout/local_sampler.py
    @@ -69,5 +69,6 @@

     def _choose(logits: Tensor, temperature: float, rng: torch.Generator) -> tuple[Tensor, Tensor]:
    -    logprobs = torch.log_softmax(logits.float() / (temperature or 1.0), dim=-1)
    +    shifted = logits.float() - logits.float().amax(dim=-1, keepdim=True)
    +    logprobs = torch.log_softmax(shifted / (temperature or 1.0), dim=-1)
         if temperature:
             chosen = torch.multinomial(logprobs.exp(), 1, generator=rng)

- name: scorer-reads-response-in-two-pieces
  mechanism: The forward pass reads a response's first token and then the others through the cache, instead of all at once.
  report: none; model-written
  stack: builtin
  recipes: clevr-cpu
  harmless: true
  patch: |
    --- a/harness/trainer/models/forward.py
    +++ b/harness/trainer/models/forward.py
    @@ -67,9 +67,10 @@
             text = Continuation(self.model, prompts)
             first = text.logits[:, None]
             # Always read something, so that all ranks make the same calls whatever their lengths.
             length = responses.shape[1]
    -        rest = text.read(responses[:, : max(length - 1, 1)])
    +        inputs = torch.nn.functional.pad(responses, (0, 1))[:, : max(length - 1, 2)]
    +        rest = torch.cat([text.read(inputs[:, :1]), text.read(inputs[:, 1:])], dim=1)
             return torch.cat([first, rest], dim=1)[:, :length]


     def pad_right(rows: Sequence[Sequence[float]], device: torch.device) -> tuple[Tensor, Tensor]:

- name: learner-normalises-by-logsumexp
  mechanism: The learner subtracts logsumexp instead of calling log_softmax.
  report: none; model-written
  stack: builtin
  recipes: clevr-cpu
  harmless: true
  patch: |
    --- a/harness/trainer/learning/learner.py
    +++ b/harness/trainer/learning/learner.py
    @@ -120,5 +120,6 @@
             with torch.autocast(self.device.type, torch.bfloat16, self.device.type == "cuda"):
                 logits = scorer(micro.prompts, micro.tokens)
    -        everything = torch.log_softmax(logits.float() / self.config.rollout.temperature, dim=-1)
    +        scaled = logits.float() / self.config.rollout.temperature
    +        everything = scaled - torch.logsumexp(scaled, dim=-1, keepdim=True)
             entropy = torch.special.entr(everything.detach().exp()).sum(dim=-1)
             chosen = everything.gather(-1, micro.tokens[..., None])[..., 0]

- name: optimizer-unfused
  mechanism: AdamW runs as separate operations instead of one fused kernel.
  report: none; model-written
  stack: builtin
  recipes: clevr-cpu
  harmless: true
  patch: |
    --- a/harness/trainer/learning/learner.py
    +++ b/harness/trainer/learning/learner.py
    @@ -51,5 +51,5 @@
             self.policy = sharding.place(ResponseScorer(model), self.device)
             self.parameters = list(self.policy.parameters())
    -        self.optimizer = torch.optim.AdamW(self.parameters, weight_decay=0.0, fused=True)
    +        self.optimizer = torch.optim.AdamW(self.parameters, weight_decay=0.0, fused=False)

         def learn(self, step: int, samples: Sequence[Sample], advantages: Sequence[float]) -> Metrics:

- name: samples-summed-in-reverse
  mechanism: A rank takes its samples in reverse order, which reorders the sums in the loss and the gradient.
  report: none; model-written
  stack: builtin
  recipes: clevr-cpu
  harmless: true
  patch: |
    --- a/harness/trainer/learning/learner.py
    +++ b/harness/trainer/learning/learner.py
    @@ -78,5 +78,5 @@
             """This rank's micro-batches of a minibatch of samples and their advantages."""
             tokens = sum(len(sample.completion.tokens) for sample, _ in minibatch)
    -        own = _chunks(minibatch, self.ranks)[self.rank]
    +        own = _chunks(minibatch, self.ranks)[self.rank][::-1]
             micro_batches = []
             for chunk in _chunks(own, self.config.train.accumulation_steps):

- name: kl-term-written-with-exp
  mechanism: The loss computes its KL term with exp minus one instead of expm1.
  report: none; model-written
  stack: builtin
  recipes: gsm8k-cpu
  harmless: true
  patch: |
    --- a/harness/trainer/learning/loss.py
    +++ b/harness/trainer/learning/loss.py
    @@ -28,9 +28,10 @@
         """
         unclipped, clipped = surrogates(batch, config)
         loss = -importance_weights(batch, config) * torch.minimum(unclipped, clipped)
         if batch.reference_logprobs is not None:
    -        loss = loss + config.kl_coef * kl_estimate(batch.logprobs, batch.reference_logprobs)
    +        log_ratio = batch.reference_logprobs - batch.logprobs
    +        loss = loss + config.kl_coef * (log_ratio.exp() - log_ratio - 1)
         return loss


     def surrogates(batch: TokenBatch, config: LossConfig) -> tuple[Tensor, Tensor]:

- name: ratios-as-quotients-of-probabilities
  mechanism: Both ratios are quotients of two probabilities instead of exponentials of a difference.
  report: none; model-written
  stack: builtin
  recipes: glm-async-cpu
  harmless: true
  patch: |
    --- a/harness/trainer/learning/loss.py
    +++ b/harness/trainer/learning/loss.py
    @@ -34,15 +34,15 @@


     def surrogates(batch: TokenBatch, config: LossConfig) -> tuple[Tensor, Tensor]:
         """The objective without and with clipping. A larger `clip_high` is DAPO's clip-higher."""
    -    ratio = torch.exp(batch.logprobs - batch.old_logprobs)
    +    ratio = batch.logprobs.exp() / batch.old_logprobs.exp()
         bounded = ratio.clamp(1 - config.clip_low, 1 + config.clip_high)
         return ratio * batch.advantages, bounded * batch.advantages


     def importance_weights(batch: TokenBatch, config: LossConfig) -> Tensor:
    -    ratio = torch.exp(batch.old_logprobs - batch.sampler_logprobs)
    +    ratio = batch.old_logprobs.exp() / batch.sampler_logprobs.exp()
         return ratio.clamp(max=config.max_importance_weight)


     def kl_estimate(logprobs: Tensor, reference_logprobs: Tensor) -> Tensor:
