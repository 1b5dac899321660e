# These leave the mathematics as it is. An audit fails if one of them turns a recipe red.

- name: renamed-variable
  harmless: true
  mechanism: A local variable gets another name.
  report: none; model-written
  stack: builtin
  patch: |
    --- a/harness/trainer/learning/loss.py
    +++ b/harness/trainer/learning/loss.py
    @@ -38,4 +38,4 @@
         ratio = torch.exp(batch.logprobs - batch.old_logprobs)
    -    bounded = ratio.clamp(1 - config.clip_low, 1 + config.clip_high)
    -    return ratio * batch.advantages, bounded * batch.advantages
    +    clamped = ratio.clamp(1 - config.clip_low, 1 + config.clip_high)
    +    return ratio * batch.advantages, clamped * batch.advantages


- name: reordered-sum
  harmless: true
  mechanism: A group's rewards are added up in the reverse order.
  report: none; model-written
  stack: builtin
  patch: |
    --- a/harness/trainer/learning/advantages.py
    +++ b/harness/trainer/learning/advantages.py
    @@ -30,2 +30,2 @@
             members.setdefault(group, []).append(value)
    -    return {group: mean(points) for group, points in members.items()}
    +    return {group: sum(points[::-1]) / len(points) for group, points in members.items()}

- name: ratio-of-exponentials
  harmless: true
  mechanism: The policy ratio is a quotient of two probabilities, not the exponential of a difference.
  report: none; model-written
  stack: builtin
  patch: |
    --- a/harness/trainer/learning/loss.py
    +++ b/harness/trainer/learning/loss.py
    @@ -37,3 +37,3 @@
         """The objective without and with clipping. A larger `clip_high` is DAPO's clip-higher."""
    -    ratio = torch.exp(batch.logprobs - batch.old_logprobs)
    +    ratio = batch.logprobs.exp() / batch.old_logprobs.exp()
         bounded = ratio.clamp(1 - config.clip_low, 1 + config.clip_high)
