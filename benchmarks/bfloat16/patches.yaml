# A model wrote and labelled these from the trainers' source alone, without sight of the rule.
# `stage` is where a bug lies, and `where` holds globs of the modules or parameters at fault.

- name: nanogpt-same-micro-batch
  trainer: nanogpt
  kind: bug
  why: The prefetch runs only on the last micro-step, so both micro-steps train on one batch.
  stage: data
  where: []
  edits:
  - file: train.py
    old: "        X, Y = get_batch('train')\n        # backward pass"
    new: "        if micro_step == gradient_accumulation_steps - 1:\n            X, Y = get_batch('train')\n        # backward pass"
- name: nanogpt-last-target-wraps
  trainer: nanogpt
  kind: bug
  why: Targets are made by rolling the inputs, so each row's last target is its first token.
  stage: data
  where: []
  edits:
  - file: train.py
    old: y = torch.stack([torch.from_numpy((data[i+1:i+1+block_size]).astype(np.int64)) for i in ix])
    new: y = torch.roll(x, -1, dims=1)
- name: nanogpt-scale-by-width
  trainer: nanogpt
  kind: bug
  why: Attention scores are scaled by the model's width and not the head's.
  stage: loss
  where:
  - transformer.h.*.attn*
  edits:
  - file: model.py
    old: y = torch.nn.functional.scaled_dot_product_attention(q, k, v, attn_mask=None, dropout_p=self.dropout if self.training else 0, is_causal=True)
    new: y = torch.nn.functional.scaled_dot_product_attention(q, k, v, attn_mask=None, dropout_p=self.dropout if self.training else 0, is_causal=True, scale=1.0 / math.sqrt(C))
- name: nanogpt-mask-leaks-next-token
  trainer: nanogpt
  kind: bug
  why: An explicit causal mask is off by one, so each position sees the next token.
  stage: loss
  where:
  - transformer.h.*.attn*
  edits:
  - file: model.py
    old: y = torch.nn.functional.scaled_dot_product_attention(q, k, v, attn_mask=None, dropout_p=self.dropout if self.training else 0, is_causal=True)
    new: "mask = torch.ones(T, T, dtype=torch.bool, device=x.device).tril(diagonal=1)\n            y = torch.nn.functional.scaled_dot_product_attention(q, k, v, attn_mask=mask, dropout_p=self.dropout if self.training else 0, is_causal=False)"
- name: nanogpt-heads-merged-untransposed
  trainer: nanogpt
  kind: bug
  why: The heads are merged without the transpose, which scrambles positions and heads.
  stage: loss
  where:
  - transformer.h.*.attn*
  edits:
  - file: model.py
    old: y = y.transpose(1, 2).contiguous().view(B, T, C)
    new: y = y.reshape(B, T, C)
- name: nanogpt-norm-unbiased-variance
  trainer: nanogpt
  kind: bug
  why: A hand-written layer norm uses torch's default unbiased variance.
  stage: loss
  where:
  - transformer.h.*.ln_*
  - transformer.ln_f*
  edits:
  - file: model.py
    old: return F.layer_norm(input, self.weight.shape, self.weight, self.bias, 1e-5)
    new: "y = (input - input.mean(-1, keepdim=True)) * torch.rsqrt(input.var(-1, keepdim=True) + 1e-5) * self.weight\n        return y if self.bias is None else y + self.bias"
- name: nanogpt-norm-epsilon
  trainer: nanogpt
  kind: bug
  why: The layer norm's epsilon is 1e-6 and not 1e-5.
  stage: loss
  where:
  - transformer.h.*.ln_*
  - transformer.ln_f*
  edits:
  - file: model.py
    old: return F.layer_norm(input, self.weight.shape, self.weight, self.bias, 1e-5)
    new: return F.layer_norm(input, self.weight.shape, self.weight, self.bias, 1e-6)
- name: nanogpt-first-norm-reused
  trainer: nanogpt
  kind: bug
  why: A copy-and-paste slip feeds the MLP through ln_1, so ln_2 is never used.
  stage: loss
  where:
  - transformer.h.*.ln_1*
  - transformer.h.*.ln_2*
  edits:
  - file: model.py
    old: x = x + self.mlp(self.ln_2(x))
    new: x = x + self.mlp(self.ln_1(x))
- name: nanogpt-parallel-residual
  trainer: nanogpt
  kind: bug
  why: Merging the two residual lines makes the MLP read the stream before attention is added.
  stage: loss
  where:
  - transformer.h.*
  edits:
  - file: model.py
    old: "x = x + self.attn(self.ln_1(x))\n        x = x + self.mlp(self.ln_2(x))"
    new: x = x + self.attn(self.ln_1(x)) + self.mlp(self.ln_2(x))
- name: nanogpt-positions-from-one
  trainer: nanogpt
  kind: bug
  why: Positions count from one and are clamped to the table, so row 0 is unused and the last is shared.
  stage: loss
  where:
  - transformer.wpe*
  edits:
  - file: model.py
    old: pos = torch.arange(0, t, dtype=torch.long, device=device)
    new: pos = torch.arange(1, t + 1, dtype=torch.long, device=device).clamp(max=self.config.block_size - 1)
- name: nanogpt-quick-gelu
  trainer: nanogpt
  kind: bug
  why: The exact GELU is replaced by the sigmoid approximation, which is another function.
  stage: loss
  where:
  - transformer.h.*.mlp*
  edits:
  - file: model.py
    old: x = self.gelu(x)
    new: x = x * torch.sigmoid(1.702 * x)
- name: nanogpt-mlp-bias-dropped
  trainer: nanogpt
  kind: bug
  why: A functional call of the MLP's output projection forgets its bias.
  stage: loss
  where:
  - transformer.h.*.mlp.c_proj*
  edits:
  - file: model.py
    old: x = self.c_proj(x)
    new: x = F.linear(x, self.c_proj.weight)
- name: nanogpt-labels-shifted-twice
  trainer: nanogpt
  kind: bug
  why: The loss shifts targets as Hugging Face models do, though the loader has already shifted them.
  stage: loss
  where: []
  edits:
  - file: model.py
    old: loss = F.cross_entropy(logits.view(-1, logits.size(-1)), targets.view(-1), ignore_index=-1)
    new: loss = F.cross_entropy(logits[:, :-1].reshape(-1, logits.size(-1)), targets[:, 1:].reshape(-1), ignore_index=-1)
- name: nanogpt-uneven-chunks-averaged
  trainer: nanogpt
  kind: bug
  why: A chunked loss averages the means of chunks of unequal size, which overweights the last tokens.
  stage: loss
  where: []
  edits:
  - file: model.py
    old: loss = F.cross_entropy(logits.view(-1, logits.size(-1)), targets.view(-1), ignore_index=-1)
    new: "pieces = zip(logits.view(-1, logits.size(-1)).split(96), targets.view(-1).split(96))\n            loss = torch.stack([F.cross_entropy(l, y, ignore_index=-1) for l, y in pieces]).mean()"
- name: nanogpt-tied-head-detached
  trainer: nanogpt
  kind: bug
  why: The head uses a detached copy of the tied weight, so only the embedding's share of the gradient is kept.
  stage: gradient
  where:
  - transformer.wte*
  - lm_head*
  edits:
  - file: model.py
    old: 'logits = self.lm_head(x)

      '
    new: 'logits = F.linear(x, self.transformer.wte.weight.detach())

      '
- name: nanogpt-keys-detached
  trainer: nanogpt
  kind: bug
  why: Keys are detached as for a cache, so no gradient flows through them.
  stage: gradient
  where:
  - transformer.h.*.attn*
  edits:
  - file: model.py
    old: k = k.view(B, T,
    new: k = k.detach().view(B, T,
- name: nanogpt-zero-grad-each-micro-step
  trainer: nanogpt
  kind: bug
  why: Gradients are cleared before every backward pass, so only the last micro-batch counts.
  stage: gradient
  where: []
  edits:
  - file: train.py
    old: '        scaler.scale(loss).backward()'
    new: "        optimizer.zero_grad(set_to_none=True)\n        scaler.scale(loss).backward()"
- name: nanogpt-backward-of-unscaled-loss
  trainer: nanogpt
  kind: bug
  why: The backward pass runs on the loss from before its division by the accumulation steps.
  stage: gradient
  where: []
  edits:
  - file: train.py
    old: '            loss = loss / gradient_accumulation_steps #'
    new: "            micro_loss = loss\n            loss = loss / gradient_accumulation_steps #"
  - file: train.py
    old: scaler.scale(loss).backward()
    new: scaler.scale(micro_loss).backward()
- name: nanogpt-clip-by-summed-norms
  trainer: nanogpt
  kind: bug
  why: Clipping adds up the tensors' norms and not their squares, so it clips too hard.
  stage: gradient
  where: []
  edits:
  - file: train.py
    old: torch.nn.utils.clip_grad_norm_(model.parameters(), grad_clip)
    new: "grads = [p.grad for p in model.parameters() if p.grad is not None]\n        total_norm = sum(g.norm() for g in grads)\n        clip_coef = (grad_clip / (total_norm + 1e-6)).clamp(max=1.0)\n        for g in grads:\n            g.mul_(clip_coef)"
- name: nanogpt-decay-on-norms-and-biases
  trainer: nanogpt
  kind: bug
  why: Weight decay is also applied to the norms' weights and the biases.
  stage: update
  where:
  - transformer.h.*.ln_*
  - transformer.ln_f*
  - '*.bias'
  edits:
  - file: model.py
    old: '{''params'': nodecay_params, ''weight_decay'': 0.0}'
    new: '{''params'': nodecay_params, ''weight_decay'': weight_decay}'
- name: nanogpt-betas-not-passed
  trainer: nanogpt
  kind: bug
  why: The betas are not passed on, so AdamW's second one is 0.999.
  stage: update
  where: []
  edits:
  - file: model.py
    old: optimizer = torch.optim.AdamW(optim_groups, lr=learning_rate, betas=betas, **extra_args)
    new: optimizer = torch.optim.AdamW(optim_groups, lr=learning_rate, **extra_args)
- name: nanogpt-adam-for-adamw
  trainer: nanogpt
  kind: bug
  why: Adam replaces AdamW, so the decay goes through the moments.
  stage: update
  where: []
  edits:
  - file: model.py
    old: optimizer = torch.optim.AdamW(optim_groups, lr=learning_rate, betas=betas, **extra_args)
    new: optimizer = torch.optim.Adam(optim_groups, lr=learning_rate, betas=betas, **extra_args)
- name: nanogpt-warmup-off-by-one
  trainer: nanogpt
  kind: bug
  why: The warm-up divides by one step too few, so it peaks a step early.
  stage: update
  where: []
  edits:
  - file: train.py
    old: (it + 1) / (warmup_iters + 1)
    new: (it + 1) / warmup_iters
- name: nanogpt-schedule-first-group-only
  trainer: nanogpt
  kind: bug
  why: Only the first parameter group follows the schedule, so norms and biases train at the peak rate.
  stage: update
  where:
  - transformer.h.*.ln_*
  - transformer.ln_f*
  - '*.bias'
  edits:
  - file: train.py
    old: "    for param_group in optimizer.param_groups:\n        param_group['lr'] = lr"
    new: '    optimizer.param_groups[0][''lr''] = lr'
- name: nanogpt-unfused-attention
  trainer: nanogpt
  kind: harmless
  why: Attention is written out with the same scale and mask.
  edits:
  - file: model.py
    old: y = torch.nn.functional.scaled_dot_product_attention(q, k, v, attn_mask=None, dropout_p=self.dropout if self.training else 0, is_causal=True)
    new: "att = (q @ k.transpose(-2, -1)) * (1.0 / math.sqrt(k.size(-1)))\n            att = att.masked_fill(torch.ones(T, T, dtype=torch.bool, device=x.device).triu(1), float('-inf'))\n            y = self.attn_dropout(F.softmax(att, dim=-1)) @ v"
- name: nanogpt-unfused-norm
  trainer: nanogpt
  kind: harmless
  why: The layer norm is written out with the same biased variance and epsilon.
  edits:
  - file: model.py
    old: return F.layer_norm(input, self.weight.shape, self.weight, self.bias, 1e-5)
    new: "var, mean = torch.var_mean(input, dim=-1, keepdim=True, correction=0)\n        y = (input - mean) * torch.rsqrt(var + 1e-5) * self.weight\n        return y if self.bias is None else y + self.bias"
- name: nanogpt-unfused-gelu
  trainer: nanogpt
  kind: harmless
  why: The exact GELU is written out with erf.
  edits:
  - file: model.py
    old: x = self.gelu(x)
    new: x = 0.5 * x * (1.0 + torch.erf(x / math.sqrt(2.0)))
- name: nanogpt-fused-adamw
  trainer: nanogpt
  kind: harmless
  why: AdamW uses its fused kernel on the CPU too.
  edits:
  - file: model.py
    old: use_fused = fused_available and device_type == 'cuda'
    new: use_fused = fused_available
- name: nanogpt-foreach-adamw
  trainer: nanogpt
  kind: harmless
  why: AdamW and the clipping use their foreach kernels.
  edits:
  - file: model.py
    old: if use_fused else dict()
    new: if use_fused else dict(foreach=True)
  - file: train.py
    old: torch.nn.utils.clip_grad_norm_(model.parameters(), grad_clip)
    new: torch.nn.utils.clip_grad_norm_(model.parameters(), grad_clip, foreach=True)
- name: nanogpt-chunked-loss
  trainer: nanogpt
  kind: harmless
  why: The head and the loss run in chunks of positions, summed and divided by the number of targets.
  edits:
  - file: model.py
    old: "logits = self.lm_head(x)\n            loss = F.cross_entropy(logits.view(-1, logits.size(-1)), targets.view(-1), ignore_index=-1)"
    new: "pieces = [self.lm_head(part) for part in x.split(12, dim=1)]\n            total = sum(F.cross_entropy(l.flatten(0, 1), y.flatten(), ignore_index=-1, reduction='sum') for l, y in zip(pieces, targets.split(12, dim=1)))\n            loss = total / (targets != -1).sum()\n            logits = torch.cat(pieces, dim=1)"
- name: nanogpt-full-precision-head
  trainer: nanogpt
  kind: harmless
  why: The head runs outside autocast, in the weights' precision.
  edits:
  - file: model.py
    old: 'logits = self.lm_head(x)

      '
    new: "with torch.autocast(device.type, enabled=False):\n                logits = self.lm_head(x.to(self.lm_head.weight.dtype))\n"
- name: nanogpt-separate-qkv
  trainer: nanogpt
  kind: harmless
  why: Queries, keys and values come from three products with slices of the same weight.
  edits:
  - file: model.py
    old: q, k, v  = self.c_attn(x).split(self.n_embd, dim=2)
    new: "biases = (None,) * 3 if self.c_attn.bias is None else self.c_attn.bias.chunk(3)\n        q, k, v = (F.linear(x, w, b) for w, b in zip(self.c_attn.weight.chunk(3), biases))"
- name: nanogpt-split-mlp-sum
  trainer: nanogpt
  kind: harmless
  why: The MLP's output projection is summed over two halves of its input, as tensor parallelism would.
  edits:
  - file: model.py
    old: x = self.c_proj(x)
    new: "(x1, x2), (w1, w2) = x.chunk(2, dim=-1), self.c_proj.weight.chunk(2, dim=1)\n        x = F.linear(x1, w1, self.c_proj.bias) + F.linear(x2, w2)"
- name: nanogpt-residual-reassociated
  trainer: nanogpt
  kind: harmless
  why: The attention and MLP outputs are added to each other before they join the residual stream.
  edits:
  - file: model.py
    old: "x = x + self.attn(self.ln_1(x))\n        x = x + self.mlp(self.ln_2(x))"
    new: "a = self.attn(self.ln_1(x))\n        m = self.mlp(self.ln_2(x + a))\n        x = x + (a + m)"
- name: nanogpt-hand-written-clip
  trainer: nanogpt
  kind: harmless
  why: Clipping is written out, with the same global norm summed in float64.
  edits:
  - file: train.py
    old: torch.nn.utils.clip_grad_norm_(model.parameters(), grad_clip)
    new: "grads = [p.grad for p in model.parameters() if p.grad is not None]\n        total_norm = math.sqrt(sum(g.double().square().sum().item() for g in grads))\n        for g in grads:\n            g.mul_(min(1.0, grad_clip / (total_norm + 1e-6)))"
- name: nanogpt-plain-refactor
  trainer: nanogpt
  kind: harmless
  why: The position table is sliced and not looked up, and the two optimizer groups swap places.
  edits:
  - file: model.py
    old: pos_emb = self.transformer.wpe(pos)
    new: pos_emb = self.transformer.wpe.weight[:t]
  - file: model.py
    old: "{'params': decay_params, 'weight_decay': weight_decay},\n            {'params': nodecay_params, 'weight_decay': 0.0}"
    new: "{'params': nodecay_params, 'weight_decay': 0.0},\n            {'params': decay_params, 'weight_decay': weight_decay}"
- name: trl-same-order-each-epoch
  trainer: trl
  kind: bug
  why: The sampler is reseeded on each pass, so the second epoch repeats the first one's order and dropped prompts.
  stage: data
  where: []
  edits:
  - file: trl/trainer/utils.py
    old: '            indexes = torch.randperm(self.num_samples, generator=self.generator).tolist()'
    new: "            if self.seed is not None:\n                self.generator.manual_seed(self.seed)\n            indexes = torch.randperm(self.num_samples, generator=self.generator).tolist()"
- name: trl-nucleus-left-on
  trainer: trl
  kind: bug
  why: Sampling is capped at a top-p of 0.9 that the loss does not know of.
  stage: rollout
  where: []
  edits:
  - file: trl/trainer/grpo_trainer.py
    old: "\"top_p\": self.top_p,\n                \"top_k\": self.top_k,\n                \"min_p\": self.min_p,\n                \"repetition_penalty\": self.repetition_penalty,\n                \"cache_impl"
    new: "\"top_p\": min(self.top_p, 0.9),\n                \"top_k\": self.top_k,\n                \"min_p\": self.min_p,\n                \"repetition_penalty\": self.repetition_penalty,\n                \"cache_impl"
- name: trl-special-tokens-scored
  trainer: trl
  kind: bug
  why: The reward function sees special tokens, so a sampled pad token moves the digit after it.
  stage: reward
  where: []
  edits:
  - file: trl/trainer/grpo_trainer.py
    old: completions = self.processing_class.batch_decode(completion_ids, skip_special_tokens=True)
    new: completions = self.processing_class.batch_decode(completion_ids, skip_special_tokens=False)
- name: trl-baseline-tiled
  trainer: trl
  kind: bug
  why: Group means are tiled and not interleaved, so most samples get another prompt's baseline.
  stage: advantage
  where: []
  edits:
  - file: trl/trainer/grpo_trainer.py
    old: mean_grouped_rewards.repeat_interleave(num_generations, dim=0)
    new: mean_grouped_rewards.repeat(num_generations)
- name: trl-no-bessel
  trainer: trl
  kind: bug
  why: The rewards' standard deviation loses Bessel's correction, so advantages are 7% too large.
  stage: advantage
  where: []
  edits:
  - file: trl/trainer/utils.py
    old: '    variance *= correction  # Bessel''s correction

      '
    new: ''
- name: trl-padding-in-normaliser
  trainer: trl
  kind: bug
  why: The loss is divided by all completion slots, padding included, and not by the real tokens.
  stage: loss
  where: []
  edits:
  - file: trl/trainer/grpo_trainer.py
    old: self.accelerator.gather(loss_mask.sum()).sum()
    new: self.accelerator.gather(torch.ones_like(loss_mask).sum()).sum()
- name: trl-target-gradient-sign-slip
  trainer: trl
  kind: bug
  why: The hand-written backward pass gives the sampled token's logit 1 + p and not 1 - p.
  stage: gradient
  where:
  - lm_head*
  edits:
  - file: trl/kernels/chunked_logprob.py
    old: target_grad = -torch.expm1(logprobs.unsqueeze(-1))
    new: target_grad = 1 + torch.exp(logprobs.unsqueeze(-1))
- name: trl-beta2-overridden
  trainer: trl
  kind: bug
  why: The trainer overwrites Adam's second beta with 0.95 before the optimizer is built.
  stage: update
  where: []
  edits:
  - file: trl/trainer/grpo_trainer.py
    old: "        super().__init__(\n            model=model,"
    new: "        args.adam_beta2 = 0.95\n        super().__init__(\n            model=model,"
- name: trl-vocabulary-chunks
  trainer: trl
  kind: harmless
  why: The log-probabilities are folded over the vocabulary in chunks of 8.
  edits:
  - file: trl/trainer/utils.py
    old: _CHUNKED_LOGPROB_CHUNK_SIZE = 32768
    new: _CHUNKED_LOGPROB_CHUNK_SIZE = 8
- name: trl-row-chunks
  trainer: trl
  kind: harmless
  why: The training forward pass scores 48 rows at a time.
  edits:
  - file: trl/trainer/grpo_trainer.py
    old: '            compute_entropy=True,

      '
    new: "            batch_size=48,\n            compute_entropy=True,\n"
- name: trl-full-precision-head
  trainer: trl
  kind: harmless
  why: The head that scores tokens for the loss runs in float32.
  edits:
  - file: trl/trainer/grpo_trainer.py
    old: "            cast_lm_head_to_fp32=args.cast_lm_head_to_fp32,\n            outputs="
    new: "            cast_lm_head_to_fp32=True,\n            outputs="
- name: trl-loss-reordered
  trainer: trl
  kind: harmless
  why: The surrogate is a maximum of negatives, and each token is normalised before a sum by rows.
  edits:
  - file: trl/trainer/grpo_trainer.py
    old: -torch.min(per_token_loss1, per_token_loss2)
    new: torch.max(-per_token_loss1, -per_token_loss2)
  - file: trl/trainer/grpo_trainer.py
    old: loss = (per_token_loss * mask).sum() / normalizer
    new: loss = (per_token_loss * (mask / normalizer)).sum(-1).sum()
- name: builtin-rounds-share-problems
  trainer: builtin
  kind: bug
  why: Every round of a step walks the problems in the same order, so a second round repeats the first one's prompts.
  stage: data
  where: []
  edits:
  - file: harness/trainer/rollout/engine.py
    old: derive_seed(seed, "problems", round_index)
    new: derive_seed(seed, "problems", 0)
- name: builtin-sync-every-other-step
  trainer: builtin
  kind: bug
  why: An off-by-one in the freshness test gives the sampler new weights only on every second step.
  stage: rollout
  where: []
  edits:
  - file: harness/trainer/rollout/engine.py
    old: 'if version != self.version:'
    new: 'if self.version is None or version > self.version + 1:'
- name: builtin-strict-checks-marker-only
  trainer: builtin
  kind: bug
  why: The strict reward asks only that a marker is present, so a right number before an empty marker is paid.
  stage: reward
  where: []
  edits:
  - file: harness/trainer/tasks/verifiers.py
    old: float(correct and bool(marked))
    new: float(correct and bool(marker))
- name: builtin-batch-wide-deviation
  trainer: builtin
  kind: bug
  why: Advantages are divided by the whole batch's standard deviation and not their group's.
  stage: advantage
  where: []
  edits:
  - file: harness/trainer/learning/advantages.py
    old: variances = group_means([deviation * deviation for deviation in deviations], groups)
    new: variances = dict.fromkeys(groups, mean([deviation * deviation for deviation in deviations]))
- name: builtin-temperature-after-softmax
  trainer: builtin
  kind: bug
  why: The learner divides by the temperature after the log-softmax and not before it.
  stage: loss
  where: []
  edits:
  - file: harness/trainer/learning/learner.py
    old: torch.log_softmax(logits.float() / self.config.rollout.temperature, dim=-1)
    new: torch.log_softmax(logits.float(), dim=-1) / self.config.rollout.temperature
- name: builtin-kl-arguments-swapped
  trainer: builtin
  kind: bug
  why: The loss passes the policy and the reference to the KL estimator in the wrong order.
  stage: loss
  where: []
  edits:
  - file: harness/trainer/learning/loss.py
    old: kl_estimate(batch.logprobs, batch.reference_logprobs)
    new: kl_estimate(batch.reference_logprobs, batch.logprobs)
- name: builtin-clip-bounds-swapped
  trainer: builtin
  kind: bug
  why: The lower and upper clipping widths change places.
  stage: loss
  where: []
  edits:
  - file: harness/trainer/learning/loss.py
    old: ratio.clamp(1 - config.clip_low, 1 + config.clip_high)
    new: ratio.clamp(1 - config.clip_high, 1 + config.clip_low)
- name: builtin-zero-grad-once-a-step
  trainer: builtin
  kind: bug
  why: Gradients are cleared once a step, so the first minibatch's gradient is also in the second update.
  stage: gradient
  where: []
  edits:
  - file: harness/trainer/learning/learner.py
    old: '        self.optimizer.zero_grad()

      '
    new: ''
  - file: harness/trainer/learning/learner.py
    old: '        stats, grad_norms = [], []

      '
    new: "        self.optimizer.zero_grad()\n        stats, grad_norms = [], []\n"
- name: builtin-default-weight-decay
  trainer: builtin
  kind: bug
  why: The explicit zero weight decay is dropped, so AdamW's default of 0.01 applies.
  stage: update
  where: []
  edits:
  - file: harness/trainer/learning/learner.py
    old: weight_decay=0.0, fused=True
    new: fused=True
- name: builtin-warmup-a-step-ahead
  trainer: builtin
  kind: bug
  why: The warm-up treats the step as counted from zero, though it is counted from one.
  stage: update
  where: []
  edits:
  - file: harness/trainer/learning/learner.py
    old: min(1.0, step / max(
    new: min(1.0, (step + 1) / max(
- name: builtin-foreach-adamw
  trainer: builtin
  kind: harmless
  why: AdamW uses its foreach kernel and not the fused one.
  edits:
  - file: harness/trainer/learning/learner.py
    old: weight_decay=0.0, fused=True
    new: weight_decay=0.0, foreach=True
- name: builtin-unfused-attention
  trainer: builtin
  kind: harmless
  why: The learner's attention uses torch's plain math backend.
  edits:
  - file: harness/trainer/learning/learner.py
    old: 'from torch import Tensor

      '
    new: 'from torch import Tensor

      from torch.nn.attention import SDPBackend, sdpa_kernel

      '
  - file: harness/trainer/learning/learner.py
    old: '            logits = scorer(micro.prompts, micro.tokens)

      '
    new: "            with sdpa_kernel(SDPBackend.MATH):\n                logits = scorer(micro.prompts, micro.tokens)\n"
- name: builtin-float64-logsumexp
  trainer: builtin
  kind: harmless
  why: The learner's log-softmax is a float64 subtraction of the log-sum-exp, cast back to float32.
  edits:
  - file: harness/trainer/learning/learner.py
    old: everything = torch.log_softmax(logits.float() / self.config.rollout.temperature, dim=-1)
    new: "scaled = logits.double() / self.config.rollout.temperature\n        everything = (scaled - scaled.logsumexp(dim=-1, keepdim=True)).float()"
- name: builtin-more-micro-batches
  trainer: builtin
  kind: harmless
  why: Each minibatch is accumulated over twice as many micro-batches, with the same token weights.
  edits:
  - file: harness/trainer/learning/learner.py
    old: _chunks(own, self.config.train.accumulation_steps)
    new: _chunks(own, 2 * self.config.train.accumulation_steps)
- name: builtin-advantage-refactor
  trainer: builtin
  kind: harmless
  why: Each group's reciprocal deviation is computed once and multiplied in.
  edits:
  - file: harness/trainer/learning/advantages.py
    old: "    return [\n        deviation / (math.sqrt(variances[group]) + STD_EPSILON)\n"
    new: "    scales = {group: 1 / (math.sqrt(value) + STD_EPSILON) for group, value in variances.items()}\n    return [\n        deviation * scales[group]\n"
