# A model wrote and labelled these without sight of the rule, and they were first read after it was
# frozen. They have the form of patches.yaml.

- name: nanogpt-length-taken-for-bytes
  trainer: nanogpt
  kind: bug
  why: The file's length in tokens is taken for bytes and halved, so only the first half of the data is drawn.
  stage: data
  where: []
  edits:
  - file: train.py
    old: ix = torch.randint(len(data) - block_size, (batch_size,))
    new: "n_tokens = len(data) // data.itemsize\n    ix = torch.randint(n_tokens - block_size, (batch_size,))"
- name: nanogpt-evaluation-overwrites-batch
  trainer: nanogpt
  kind: bug
  why: Evaluation reuses the global batch buffers, so the micro-step after it trains on validation data.
  stage: data
  where: []
  edits:
  - file: train.py
    old: 'def estimate_loss():

      '
    new: "def estimate_loss():\n    global X, Y # reuse the batch buffers\n"
- name: nanogpt-bos-overwrites-first-input
  trainer: nanogpt
  kind: bug
  why: A start token is written over each row's first input and not put before it.
  stage: data
  where: []
  edits:
  - file: train.py
    old: "    if device_type == 'cuda':\n        # pin"
    new: "    x[:, 0] = 0 # begin every row with the start token\n    if device_type == 'cuda':\n        # pin"
- name: nanogpt-sliding-window-left-on
  trainer: nanogpt
  kind: bug
  why: An explicit mask has a window of three quarters of the context, so late positions lose the first tokens.
  stage: loss
  where:
  - transformer.h.*.attn*
  edits:
  - file: model.py
    old: y = torch.nn.functional.scaled_dot_product_attention(q, k, v, attn_mask=None, dropout_p=self.dropout if self.training else 0, is_causal=True)
    new: "mask = torch.ones(T, T, dtype=torch.bool, device=x.device).tril().triu(1 - max(3 * T // 4, 1))\n            y = torch.nn.functional.scaled_dot_product_attention(q, k, v, attn_mask=mask, dropout_p=self.dropout if self.training else 0)"
- name: nanogpt-softmax-over-queries
  trainer: nanogpt
  kind: bug
  why: Written-out attention takes its softmax over the queries and not the keys.
  stage: loss
  where:
  - transformer.h.*.attn*
  edits:
  - file: model.py
    old: y = torch.nn.functional.scaled_dot_product_attention(q, k, v, attn_mask=None, dropout_p=self.dropout if self.training else 0, is_causal=True)
    new: "att = (q @ k.transpose(-2, -1)) / math.sqrt(k.size(-1))\n            att = att.masked_fill(torch.ones(T, T, dtype=torch.bool, device=x.device).triu(1), float('-inf'))\n            y = self.attn_dropout(F.softmax(att, dim=-2)) @ v"
- name: nanogpt-residual-from-normed-stream
  trainer: nanogpt
  kind: bug
  why: The MLP's residual is taken after the norm and not before it.
  stage: loss
  where:
  - transformer.h.?
  edits:
  - file: model.py
    old: '        x = x + self.mlp(self.ln_2(x))

      '
    new: "        x = self.ln_2(x)\n        x = x + self.mlp(x)\n"
- name: nanogpt-final-norm-uncentred
  trainer: nanogpt
  kind: bug
  why: The last norm is switched to an RMS kernel, which does not subtract the mean.
  stage: loss
  where:
  - transformer.ln_f*
  edits:
  - file: model.py
    old: "    def __init__(self, ndim, bias):\n        super().__init__()\n"
    new: "    def __init__(self, ndim, bias, fast=False):\n        super().__init__()\n        self.fast = fast\n"
  - file: model.py
    old: return F.layer_norm(input, self.weight.shape, self.weight, self.bias, 1e-5)
    new: "if self.fast:\n            y = F.rms_norm(input, self.weight.shape, self.weight, 1e-5)\n            return y if self.bias is None else y + self.bias\n        return F.layer_norm(input, self.weight.shape, self.weight, self.bias, 1e-5)"
  - file: model.py
    old: ln_f = LayerNorm(config.n_embd, bias=config.bias),
    new: ln_f = LayerNorm(config.n_embd, bias=config.bias, fast=True),
- name: nanogpt-token-zero-ignored
  trainer: nanogpt
  kind: bug
  why: The loss ignores target 0 as padding, though it is a real token.
  stage: loss
  where: []
  edits:
  - file: model.py
    old: loss = F.cross_entropy(logits.view(-1, logits.size(-1)), targets.view(-1), ignore_index=-1)
    new: loss = F.cross_entropy(logits.view(-1, logits.size(-1)), targets.view(-1), ignore_index=0)
- name: nanogpt-smoothing-by-default
  trainer: nanogpt
  kind: bug
  why: A new label-smoothing option defaults to 0.02 and not 0.
  stage: loss
  where: []
  edits:
  - file: model.py
    old: '    dropout: float = 0.0

      '
    new: "    dropout: float = 0.0\n    label_smoothing: float = 0.02\n"
  - file: model.py
    old: loss = F.cross_entropy(logits.view(-1, logits.size(-1)), targets.view(-1), ignore_index=-1)
    new: loss = F.cross_entropy(logits.view(-1, logits.size(-1)), targets.view(-1), ignore_index=-1, label_smoothing=self.config.label_smoothing)
- name: nanogpt-depth-scaled-scores
  trainer: nanogpt
  kind: bug
  why: Attention scores are divided by the layer's number and never scaled back, which alters every layer but the first.
  stage: loss
  where:
  - transformer.h.1.attn*
  edits:
  - file: model.py
    old: '        self.lm_head = nn.Linear('
    new: "        for number, block in enumerate(self.transformer.h, start=1):\n            block.attn.layer_number = number\n        self.lm_head = nn.Linear("
  - file: model.py
    old: y = torch.nn.functional.scaled_dot_product_attention(q, k, v, attn_mask=None, dropout_p=self.dropout if self.training else 0, is_causal=True)
    new: y = torch.nn.functional.scaled_dot_product_attention(q, k, v, attn_mask=None, dropout_p=self.dropout if self.training else 0, is_causal=True, scale=1.0 / (math.sqrt(k.size(-1)) * self.layer_number))
- name: nanogpt-divided-by-micro-steps-so-far
  trainer: nanogpt
  kind: bug
  why: The backward pass divides by the micro-steps so far and not by all of them, so the first micro-batch counts double.
  stage: gradient
  where: []
  edits:
  - file: train.py
    old: '        scaler.scale(loss).backward()

      '
    new: '        scaler.scale(loss * gradient_accumulation_steps / (micro_step + 1)).backward()

      '
- name: nanogpt-gelu-backward-loses-term
  trainer: nanogpt
  kind: bug
  why: A hand-written GELU backward keeps the normal distribution function and loses the density term.
  stage: gradient
  where:
  - transformer.h.*.mlp*
  edits:
  - file: model.py
    old: 'class MLP(nn.Module):

      '
    new: "class FusedGelu(torch.autograd.Function):\n\n    @staticmethod\n    def forward(ctx, x):\n        ctx.save_for_backward(x)\n        return F.gelu(x)\n\n    @staticmethod\n    def backward(ctx, grad):\n        x, = ctx.saved_tensors\n        return (grad.float() * 0.5 * (1.0 + torch.erf(x.float() / math.sqrt(2.0)))).to(grad.dtype)\n\nclass MLP(nn.Module):\n"
  - file: model.py
    old: x = self.gelu(x)
    new: x = FusedGelu.apply(x)
- name: nanogpt-clip-generator-exhausted
  trainer: nanogpt
  kind: bug
  why: The parameters are a generator that is made once, so nothing is clipped after the first step.
  stage: gradient
  where: []
  edits:
  - file: train.py
    old: 'running_mfu = -1.0

      while True:'
    new: 'running_mfu = -1.0

      trainable = (p for p in model.parameters() if p.requires_grad)

      while True:'
  - file: train.py
    old: torch.nn.utils.clip_grad_norm_(model.parameters(), grad_clip)
    new: torch.nn.utils.clip_grad_norm_(list(trainable), grad_clip)
- name: nanogpt-position-zero-as-padding
  trainer: nanogpt
  kind: bug
  why: The position table is given padding_idx=0, so its first row gets no gradient.
  stage: gradient
  where:
  - transformer.wpe*
  edits:
  - file: model.py
    old: nn.Embedding(config.block_size, config.n_embd)
    new: nn.Embedding(config.block_size, config.n_embd, padding_idx=0)
- name: nanogpt-undecayed-gradients-never-cleared
  trainer: nanogpt
  kind: bug
  why: Only the first parameter group's gradients are cleared, so those of norms and biases pile up over steps.
  stage: gradient
  where:
  - '*.bias'
  - '*.ln_*.weight'
  edits:
  - file: train.py
    old: '    optimizer.zero_grad(set_to_none=True)

      '
    new: "    for p in optimizer.param_groups[0]['params']:\n        p.grad = None\n"
- name: nanogpt-residual-init-misses-factor-two
  trainer: nanogpt
  kind: bug
  why: The residual projections' first weights are scaled by the number of layers and not twice that.
  stage: update
  where:
  - transformer.h.*.c_proj.weight
  edits:
  - file: model.py
    old: math.sqrt(2 * config.n_layer)
    new: math.sqrt(config.n_layer)
- name: nanogpt-cosine-span-includes-warmup
  trainer: nanogpt
  kind: bug
  why: The cosine's span does not subtract the warm-up, so the rate decays too slowly.
  stage: update
  where: []
  edits:
  - file: train.py
    old: (it - warmup_iters) / (lr_decay_iters - warmup_iters)
    new: (it - warmup_iters) / lr_decay_iters
- name: nanogpt-adam-epsilon-raised
  trainer: nanogpt
  kind: bug
  why: AdamW's epsilon is 1e-6 and not 1e-8.
  stage: update
  where: []
  edits:
  - file: model.py
    old: optimizer = torch.optim.AdamW(optim_groups, lr=learning_rate, betas=betas, **extra_args)
    new: optimizer = torch.optim.AdamW(optim_groups, lr=learning_rate, betas=betas, eps=1e-6, **extra_args)
- name: nanogpt-mlp-input-escapes-decay
  trainer: nanogpt
  kind: bug
  why: Decayed weights are picked by name, and the list misses the MLP's first projection.
  stage: update
  where:
  - transformer.h.*.mlp.c_fc.weight
  edits:
  - file: model.py
    old: "        decay_params = [p for n, p in param_dict.items() if p.dim() >= 2]\n        nodecay_params = [p for n, p in param_dict.items() if p.dim() < 2]\n"
    new: "        decayed = ('wte.weight', 'wpe.weight', 'c_attn.weight', 'c_proj.weight')\n        decay_params = [p for n, p in param_dict.items() if n.endswith(decayed)]\n        nodecay_params = [p for n, p in param_dict.items() if not n.endswith(decayed)]\n"
- name: nanogpt-rate-set-after-step
  trainer: nanogpt
  kind: bug
  why: The rate is written to the optimizer after its step, so the first step runs at the peak and the others lag by one.
  stage: update
  where: []
  edits:
  - file: train.py
    old: "    for param_group in optimizer.param_groups:\n        param_group['lr'] = lr\n"
    new: ''
  - file: train.py
    old: '    scaler.update()

      '
    new: "    scaler.update()\n    for param_group in optimizer.param_groups:\n        param_group['lr'] = lr\n"
- name: nanogpt-float32-attention-core
  trainer: nanogpt
  kind: harmless
  why: The attention kernel runs in float32, outside autocast.
  edits:
  - file: model.py
    old: y = torch.nn.functional.scaled_dot_product_attention(q, k, v, attn_mask=None, dropout_p=self.dropout if self.training else 0, is_causal=True)
    new: "with torch.autocast(x.device.type, enabled=False):\n                y = torch.nn.functional.scaled_dot_product_attention(q.float(), k.float(), v.float(), attn_mask=None, dropout_p=self.dropout if self.training else 0, is_causal=True)"
- name: nanogpt-checkpointed-blocks
  trainer: nanogpt
  kind: harmless
  why: Each block is recomputed in the backward pass.
  edits:
  - file: model.py
    old: 'import torch.nn as nn

      '
    new: 'import torch.nn as nn

      from torch.utils.checkpoint import checkpoint

      '
  - file: model.py
    old: '            x = block(x)

      '
    new: '            x = checkpoint(block, x, use_reentrant=False) if self.training else block(x)

      '
- name: nanogpt-query-blocks
  trainer: nanogpt
  kind: harmless
  why: Attention runs over blocks of queries, each with its own part of the causal mask.
  edits:
  - file: model.py
    old: y = torch.nn.functional.scaled_dot_product_attention(q, k, v, attn_mask=None, dropout_p=self.dropout if self.training else 0, is_causal=True)
    new: "causal = torch.ones(T, T, dtype=torch.bool, device=x.device).tril()\n            y = torch.cat([\n                F.scaled_dot_product_attention(q[:, :, s:s+12], k[:, :, :s+12], v[:, :, :s+12], attn_mask=causal[s:s+12, :s+12], dropout_p=self.dropout if self.training else 0)\n                for s in range(0, T, 12)\n            ], dim=2)"
- name: nanogpt-float64-loss
  trainer: nanogpt
  kind: harmless
  why: The cross-entropy is a float64 log-sum-exp minus the target's logit, averaged over the same targets.
  edits:
  - file: model.py
    old: loss = F.cross_entropy(logits.view(-1, logits.size(-1)), targets.view(-1), ignore_index=-1)
    new: "wide, flat = logits.view(-1, logits.size(-1)).double(), targets.view(-1)\n            nll = wide.logsumexp(-1) - wide.gather(1, flat.clamp(min=0)[:, None])[:, 0]\n            loss = nll[flat != -1].mean().float()"
- name: nanogpt-float32-mlp
  trainer: nanogpt
  kind: harmless
  why: The MLP runs in float32, outside autocast.
  edits:
  - file: model.py
    old: '        x = x + self.mlp(self.ln_2(x))

      '
    new: "        with torch.autocast(x.device.type, enabled=False):\n            x = x + self.mlp(self.ln_2(x).float())\n"
- name: nanogpt-attention-bias-added-later
  trainer: nanogpt
  kind: harmless
  why: The attention's output bias is added after the product, in float32.
  edits:
  - file: model.py
    old: '        y = self.resid_dropout(self.c_proj(y))

      '
    new: "        y = F.linear(y, self.c_proj.weight)\n        if self.c_proj.bias is not None:\n            y = y + self.c_proj.bias\n        y = self.resid_dropout(y)\n"
- name: nanogpt-micro-batch-in-row-chunks
  trainer: nanogpt
  kind: harmless
  why: Each micro-batch goes through the model three rows at a time, weighted by their share of the rows.
  edits:
  - file: train.py
    old: "            logits, loss = model(X, Y)\n            loss = loss / grad"
    new: "            loss = sum(model(x, y)[1] * (len(x) / len(X)) for x, y in zip(X.split(3), Y.split(3)))\n            loss = loss / grad"
- name: nanogpt-static-loss-scale
  trainer: nanogpt
  kind: harmless
  why: The loss is multiplied by 1000 for the backward pass, and the gradients are divided by it before clipping.
  edits:
  - file: train.py
    old: '        scaler.scale(loss).backward()

      '
    new: "        scaler.scale(loss * 1000.0).backward()\n    for p in model.parameters():\n        p.grad.div_(1000.0)\n"
- name: nanogpt-hand-written-adamw
  trainer: nanogpt
  kind: harmless
  why: AdamW is written out, with the bias corrections folded into the step size and epsilon.
  edits:
  - file: model.py
    old: 'class GPT(nn.Module):

      '
    new: "class PlainAdamW(torch.optim.Optimizer):\n\n    def __init__(self, params, lr, betas, eps=1e-8, weight_decay=0.01):\n        super().__init__(params, dict(lr=lr, betas=betas, eps=eps, weight_decay=weight_decay))\n\n    @torch.no_grad()\n    def step(self, closure=None):\n        for group in self.param_groups:\n            beta1, beta2 = group['betas']\n            for p in group['params']:\n                if p.grad is None:\n                    continue\n                state = self.state[p]\n                if not state:\n                    state.update(step=torch.tensor(0.0), exp_avg=torch.zeros_like(p), exp_avg_sq=torch.zeros_like(p))\n                state['step'] += 1\n                t = state['step'].item()\n                m = state['exp_avg'].mul_(beta1).add_(p.grad, alpha=1 - beta1)\n                v = state['exp_avg_sq'].mul_(beta2).add_(p.grad.square(), alpha=1 - beta2)\n                root = math.sqrt(1 - beta2 ** t)\n                direction = m / (v.sqrt()\
      \ + group['eps'] * root) * (root / (1 - beta1 ** t))\n                p.sub_(direction + group['weight_decay'] * p, alpha=group['lr'])\n\nclass GPT(nn.Module):\n"
  - file: model.py
    old: optimizer = torch.optim.AdamW(optim_groups, lr=learning_rate, betas=betas, **extra_args)
    new: optimizer = PlainAdamW(optim_groups, lr=learning_rate, betas=betas)
- name: nanogpt-float64-norm
  trainer: nanogpt
  kind: harmless
  why: The layer norm runs in float64 and is cast back.
  edits:
  - file: model.py
    old: return F.layer_norm(input, self.weight.shape, self.weight, self.bias, 1e-5)
    new: "bias = None if self.bias is None else self.bias.double()\n        return F.layer_norm(input.double(), self.weight.shape, self.weight.double(), bias, 1e-5).to(input.dtype)"
- name: nanogpt-head-in-vocabulary-shards
  trainer: nanogpt
  kind: harmless
  why: The head's product is taken over three shards of the vocabulary and joined.
  edits:
  - file: model.py
    old: '            logits = self.lm_head(x)

      '
    new: '            logits = torch.cat([F.linear(x, shard) for shard in self.lm_head.weight.chunk(3)], dim=-1)

      '
- name: trl-prompts-tiled-in-sampler
  trainer: trl
  kind: bug
  why: The sampler's two inner loops change places, so a group of eight holds eight different prompts.
  stage: data
  where: []
  edits:
  - file: trl/trainer/utils.py
    old: "                for index in chunk:\n                    for _ in range(self.mini_repeat_count):\n                        yield index"
    new: "                for _ in range(self.mini_repeat_count):\n                    for index in chunk:\n                        yield index"
- name: trl-repetition-penalty-floor
  trainer: trl
  kind: bug
  why: Sampling gets a repetition penalty of at least 1.2 that the loss does not know of.
  stage: rollout
  where: []
  edits:
  - file: trl/trainer/grpo_trainer.py
    old: "                \"repetition_penalty\": self.repetition_penalty,\n                \"cache_implementation\""
    new: "                \"repetition_penalty\": max(self.repetition_penalty, 1.2),\n                \"cache_implementation\""
- name: trl-reward-share-of-answer
  trainer: trl
  kind: bug
  why: The reward is divided by the answer's length and not by two, so one right digit alone earns full marks.
  stage: reward
  where: []
  edits:
  - file: train.py
    old: '        / 2

      '
    new: '        / max(len(answer.split()), 1)

      '
- name: trl-advantages-clamped
  trainer: trl
  kind: bug
  why: Advantages are clamped to 2, which cuts those of a group's only success.
  stage: advantage
  where: []
  edits:
  - file: trl/trainer/grpo_trainer.py
    old: advantages = advantages / (std_rewards + 1e-4)
    new: advantages = (advantages / (std_rewards + 1e-4)).clamp(-2.0, 2.0)
- name: trl-deviation-over-wrong-axis
  trainer: trl
  kind: bug
  why: The rewards are reshaped with the group axis first, so each deviation is taken across prompts.
  stage: advantage
  where: []
  edits:
  - file: trl/trainer/grpo_trainer.py
    old: std_rewards = nanstd(rewards.view(-1, num_generations), dim=1)
    new: std_rewards = nanstd(rewards.view(num_generations, -1), dim=0)
- name: trl-stop-token-out-of-loss
  trainer: trl
  kind: bug
  why: The loss masks out the stop token as if it were padding.
  stage: loss
  where: []
  edits:
  - file: trl/trainer/grpo_trainer.py
    old: '        mask = completion_mask if "tool_mask" not in inputs else completion_mask * inputs["tool_mask"]

      '
    new: "        mask = completion_mask if \"tool_mask\" not in inputs else completion_mask * inputs[\"tool_mask\"]\n        mask = mask * (completion_ids != self._tokenizer.eos_token_id)\n"
- name: trl-ratio-summed-over-sequence
  trainer: trl
  kind: bug
  why: The token-level ratio becomes the whole sequence's, so each token's gradient counts once for every token in its row.
  stage: loss
  where: []
  edits:
  - file: trl/trainer/grpo_trainer.py
    old: '            log_importance_weights = log_ratio

      '
    new: '            log_importance_weights = (log_ratio * mask).sum(-1, keepdim=True)

      '
- name: trl-input-hook-detaches-embeddings
  trainer: trl
  kind: bug
  why: A hook that makes the embeddings' output require a gradient detaches it first, so the table gets none.
  stage: gradient
  where:
  - '*embed_tokens*'
  edits:
  - file: trl/trainer/grpo_trainer.py
    old: '        # Compute the per-token log-probabilities in chunks, without materializing the full logits

      '
    new: "        # Checkpointed layers need inputs that require a gradient\n        self.model.get_input_embeddings().register_forward_hook(lambda _m, _i, out: out.detach().requires_grad_(True))\n\n        # Compute the per-token log-probabilities in chunks, without materializing the full logits\n"
- name: trl-head-gradient-overwritten-by-tile
  trainer: trl
  kind: bug
  why: With smaller token tiles, each tile overwrites the head's weight gradient and does not add to it.
  stage: gradient
  where:
  - lm_head*
  edits:
  - file: trl/kernels/chunked_logprob.py
    old: TOKEN_CHUNK_SIZE = 4096
    new: TOKEN_CHUNK_SIZE = 256
  - file: trl/kernels/chunked_logprob.py
    old: _addmm_fp32(grad_weight[start:end], tile.t(), hidden_chunk)
    new: grad_weight[start:end] = tile.t().float() @ hidden_chunk.float()
- name: trl-moments-freed-before-generation
  trainer: trl
  kind: bug
  why: Every fourth step the optimizer's state is freed to make room for generation, and is never restored.
  stage: update
  where: []
  edits:
  - file: trl/trainer/grpo_trainer.py
    old: '                # self._buffered_inputs=None can occur when resuming from a checkpoint

      '
    new: "                # self._buffered_inputs=None can occur when resuming from a checkpoint\n                if self.state.global_step % 4 == 0:\n                    self.optimizer.state.clear()  # free memory for generation\n"
- name: trl-eager-attention
  trainer: trl
  kind: harmless
  why: The model uses eager attention and not the fused kernel.
  edits:
  - file: train.py
    old: AutoModelForCausalLM.from_config(config)
    new: AutoModelForCausalLM.from_config(config, attn_implementation="eager")
- name: trl-smaller-token-tiles
  trainer: trl
  kind: harmless
  why: The head works on tiles of 96 tokens, whose gradients are summed in float32.
  edits:
  - file: trl/kernels/chunked_logprob.py
    old: TOKEN_CHUNK_SIZE = 4096
    new: TOKEN_CHUNK_SIZE = 96
- name: trl-unfused-adamw
  trainer: trl
  kind: harmless
  why: AdamW uses torch's plain kernel and not the fused one.
  edits:
  - file: train.py
    old: '    model = make_model(task.experts)

      '
    new: "    config.optim = type(config.optim)(\"adamw_torch\")\n    model = make_model(task.experts)\n"
- name: trl-float32-backbone
  trainer: trl
  kind: harmless
  why: The backbone that scores tokens for the loss runs in float32, outside autocast.
  edits:
  - file: trl/trainer/utils.py
    old: '        backbone_outputs = getattr(self, backbone_attr)(*args, **kwargs)

      '
    new: "        with torch.autocast(self.device.type, enabled=False):\n            backbone_outputs = getattr(self, backbone_attr)(*args, **kwargs)\n"
- name: trl-plain-logprob-wide-advantages
  trainer: trl
  kind: harmless
  why: The log-probability is the target's logit minus the log-partition, and advantages are scaled in float64.
  edits:
  - file: trl/kernels/chunked_logprob.py
    old: logprobs = -torch.nn.functional.softplus((others_max - target_logit) + torch.log(others))
    new: logprobs = (target_logit.double() - support_log_z.double()).float()
  - file: trl/trainer/grpo_trainer.py
    old: advantages = advantages / (std_rewards + 1e-4)
    new: advantages = (advantages.double() * (std_rewards.double() + 1e-4).reciprocal()).float()
- name: builtin-draws-overlap-by-one
  trainer: builtin
  kind: bug
  why: The walk advances by one problem too few each step, so a step repeats the last problem of the one before.
  stage: data
  where: []
  edits:
  - file: harness/trainer/rollout/order.py
    old: '    places = (divmod(place, size) for place in range((step - 1) * count, step * count))'
    new: "    first = (step - 1) * (count - 1)\n    places = (divmod(place, size) for place in range(first, first + count))"
- name: builtin-draw-ignores-temperature
  trainer: builtin
  kind: bug
  why: Tokens are drawn from the untempered distribution, though their log-probabilities are reported at the temperature.
  stage: rollout
  where: []
  edits:
  - file: harness/trainer/rollout/local_sampler.py
    old: torch.multinomial(logprobs.exp(), 1, generator=rng)
    new: torch.multinomial(logits.float().softmax(dim=-1), 1, generator=rng)
- name: builtin-sync-skips-head
  trainer: builtin
  kind: bug
  why: After the first sync the head is skipped as if it were tied, so the sampler keeps its first head.
  stage: rollout
  where:
  - '*lm_head*'
  edits:
  - file: harness/trainer/rollout/local_sampler.py
    old: '        self.model.load_state_dict(weights)

      '
    new: "        if version:  # the head is tied to the embeddings\n            weights = {key: value for key, value in weights.items() if \"lm_head\" not in key}\n        self.model.load_state_dict(weights, strict=False)\n"
- name: builtin-overlong-zero-taken-as-unset
  trainer: builtin
  kind: bug
  why: A buffer of 0 is taken as unset and replaced by a quarter of the limit, so long answers are penalised.
  stage: reward
  where: []
  edits:
  - file: harness/trainer/rollout/rewards.py
    old: "    excess = len(completion.tokens) - (config.max_tokens - config.overlong_buffer)\n    if not config.overlong_buffer or excess <= 0:\n        return reward\n    penalty = excess / config.overlong_buffer * config.overlong_factor"
    new: "    buffer = config.overlong_buffer or config.max_tokens // 4\n    excess = len(completion.tokens) - (config.max_tokens - buffer)\n    if not buffer or excess <= 0:\n        return reward\n    penalty = excess / buffer * config.overlong_factor"
- name: builtin-reward-takes-best-part
  trainer: builtin
  kind: bug
  why: A dict reward gives its largest part and not the one that reward_key names, so unmarked answers are paid.
  stage: reward
  where: []
  edits:
  - file: harness/trainer/rollout/rewards.py
    old: '        verdict = verdict.get(key)

      '
    new: '        verdict = max(verdict.values()) if key in verdict else None

      '
- name: builtin-means-assume-full-groups
  trainer: builtin
  kind: bug
  why: The baseline divides by the largest group's size, which is wrong for groups that lost a truncated sample.
  stage: advantage
  where: []
  edits:
  - file: harness/trainer/learning/advantages.py
    old: '    means = group_means(rewards, groups)

      '
    new: "    size = max(map(list(groups).count, groups))\n    means = dict.fromkeys(groups, 0.0)\n    for reward, group in zip(rewards, groups, strict=True):\n        means[group] += reward / size\n"
- name: builtin-old-logprobs-taken-late
  trainer: builtin
  kind: bug
  why: A later minibatch's old log-probabilities are taken after the first update, so its ratio is 1 and nothing is clipped.
  stage: loss
  where: []
  edits:
  - file: harness/trainer/learning/learner.py
    old: "        # The first update moves the weights, so later minibatches get their old log-probs now.\n        minibatches[1:] = [list(map(self._with_old_logprobs, later)) for later in minibatches[1:]]\n"
    new: ''
- name: builtin-reference-follows-policy
  trainer: builtin
  kind: bug
  why: The reference is refreshed from the policy at the start of each step, so the KL term no longer holds to the first weights.
  stage: loss
  where: []
  edits:
  - file: harness/trainer/learning/learner.py
    old: '        pairs = list(zip(samples, advantages, strict=True))

      '
    new: "        if self.reference is not None:\n            self.reference.load_state_dict(self.policy.state_dict())\n        pairs = list(zip(samples, advantages, strict=True))\n"
- name: builtin-kl-without-gradient
  trainer: builtin
  kind: bug
  why: The KL estimator is put under no_grad for the metrics' sake, so its term in the loss has no gradient.
  stage: gradient
  where: []
  edits:
  - file: harness/trainer/learning/loss.py
    old: def kl_estimate(
    new: '@torch.no_grad()

      def kl_estimate('
- name: builtin-clip-each-tensor
  trainer: builtin
  kind: bug
  why: Each tensor is clipped to the limit on its own, and not all of them by their joint norm.
  stage: gradient
  where: []
  edits:
  - file: harness/trainer/learning/learner.py
    old: '        norm = torch.nn.utils.clip_grad_norm_(self.parameters, self.config.train.max_grad_norm)

      '
    new: "        limit = self.config.train.max_grad_norm\n        norms = [torch.nn.utils.clip_grad_norm_(p, limit) for p in self.parameters]\n        norm = torch.stack(norms).norm()\n"
- name: builtin-embeddings-not-optimised
  trainer: builtin
  kind: bug
  why: The optimizer is built without the embedding table, which is never updated.
  stage: update
  where:
  - '*embed_tokens*'
  edits:
  - file: harness/trainer/learning/learner.py
    old: '        self.optimizer = torch.optim.AdamW(self.parameters, weight_decay=0.0, fused=True)'
    new: "        trained = [p for name, p in self.policy.named_parameters() if \"embed\" not in name]\n        self.optimizer = torch.optim.AdamW(trained, weight_decay=0.0, fused=True)"
  - file: harness/trainer/learning/learner.py
    old: '        self.optimizer.zero_grad()'
    new: '        self.policy.zero_grad()'
- name: builtin-first-beta-lowered
  trainer: builtin
  kind: bug
  why: AdamW's first beta is 0.85 and not 0.9.
  stage: update
  where: []
  edits:
  - file: harness/trainer/learning/learner.py
    old: torch.optim.AdamW(self.parameters, weight_decay=0.0, fused=True)
    new: "torch.optim.AdamW(\n            self.parameters, betas=(0.85, 0.999), weight_decay=0.0, fused=True\n        )"
- name: builtin-float32-learner
  trainer: builtin
  kind: harmless
  why: The learner's forward passes run in float32, outside autocast.
  edits:
  - file: harness/trainer/learning/learner.py
    old: 'with torch.autocast(self.device.type, torch.bfloat16):'
    new: 'with torch.autocast(self.device.type, enabled=False):'
- name: builtin-prompts-not-shared
  trainer: builtin
  kind: harmless
  why: The learner reads each sample's prompt on its own and does not share a group's.
  edits:
  - file: harness/trainer/learning/learner.py
    old: prompts=[sample.prompt for sample in samples],
    new: prompts=[replace(sample.prompt) for sample in samples],
- name: builtin-rows-sorted-by-length
  trainer: builtin
  kind: harmless
  why: The samples inside each minibatch are sorted by length.
  edits:
  - file: harness/trainer/learning/learner.py
    old: '        own = _chunks(minibatch, self.ranks)[self.rank]

      '
    new: "        own = _chunks(minibatch, self.ranks)[self.rank]\n        own = sorted(own, key=lambda pair: len(pair[0].completion.tokens))\n"
- name: builtin-cross-entropy-logprobs
  trainer: builtin
  kind: harmless
  why: The chosen tokens' log-probabilities come from cross_entropy, with the reciprocal temperature multiplied in.
  edits:
  - file: harness/trainer/learning/learner.py
    old: '        chosen = everything.gather(-1, micro.tokens[..., None])[..., 0]

      '
    new: "        scaled = logits.float() * (1.0 / self.config.rollout.temperature)\n        chosen = -torch.nn.functional.cross_entropy(\n            scaled.transpose(1, 2), micro.tokens, reduction=\"none\"\n        )\n"
- name: builtin-one-sided-clip-by-sign
  trainer: builtin
  kind: harmless
  why: The surrogate clips the ratio on the side that the advantage's sign picks, in float64.
  edits:
  - file: harness/trainer/learning/loss.py
    old: "    unclipped, clipped = surrogates(batch, config)\n    loss = -importance_weights(batch, config) * torch.minimum(unclipped, clipped)\n"
    new: "    ratio = torch.exp(batch.logprobs.double() - batch.old_logprobs.double())\n    capped, floored = ratio.clamp(max=1 + config.clip_high), ratio.clamp(min=1 - config.clip_low)\n    bounded = torch.where(batch.advantages >= 0, capped, floored)\n    loss = (bounded * (-importance_weights(batch, config) * batch.advantages)).float()\n"
