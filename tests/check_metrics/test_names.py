import pytest

from check_metrics.names import direction_of, is_counter, is_machine_quantity, stage_of

MACHINE = """
    timing_s/gen timing_s/reward timing/train/total_step_time timing/tokens_per_sec time/step
    perf/mfu/actor perf/throughput perf/actor_train_tok_per_s perf/log_probs_tflops perf/reward_time
    train_runtime train_samples_per_second stepTime tok/s it/s charts/SPS iteration-time dt mfu
    mem-max-allocated-bytes memory/max_reserved(GiB) _timestamp _runtime system/gpu.0.temp
    ray/node.0.gpu.0.util rollout/prefix_cache_hit_rate GPUMemory total_flos step_avg reward/time
    timeperf/rollout timeperf/compute_advantage timeperf/reward refit/transfer/relay_flush_s
    train/timing/loss reward/judge_latency time_compute_loss train_wall processing_time/p95
    profiling/compute_loss forward_pass_time time_forward_pass memory/num_alloc_retries
"""
TRAINING = """
    total_timesteps timeout_share reward/sentiment rms_norm second_moment loss response_length/mean
    num_tokens generate/avg_num_tokens rewards/speed_reward/mean Episode_Reward/feet_air_time
    performance/accuracy moe/expert_utilization val/ms_ssim items estimate bits_per_byte
    eval/memory_accuracy eval/memory/accuracy val-core/gpu_kernels/acc/mean@1 time_penalty
    eval/time_series/pass@1 grad_norm/layers.0.dt_proj time_embed_grad_norm system_prompt_length
    wall_collisions cache_loss perf/total_num_tokens replay_memory_size eval/cuda_bench/score
"""


@pytest.mark.parametrize("name", MACHINE.split() + TRAINING.split())
def test_machine_quantities_are_told_by_whole_words(name):
    assert is_machine_quantity(name) == (name in MACHINE.split())


@pytest.mark.parametrize(
    ("direction", "names"),
    [
        (
            "higher",
            """reward/sentiment critic/score/mean rollout/raw_reward loss/avg_final_rewards
            val-core/openai/gsm8k/acc/mean@1 eval/all/avg_score rewards/xmlcount_reward_func
            charts/episodic_return rollout/ep_rew_mean eval_pass_at_4 timing/tokens_per_sec mfu""",
        ),
        (
            "lower",
            """loss train/loss val_loss eval/perplexity train/logprob_gap time/step iteration-time
            train/train_rollout_logprob_abs_diff training/rollout_probs_diff_mean
            train/token_mult_prob_error mem-allocated-bytes""",
        ),
        (
            None,
            """entropy actor/pg_loss policy/policy_loss train/entropy_loss train/kl_loss kl
            reward_std val-aux/math/acc/std@32 grad_norm learning_rate response_length/mean
            frac_reward_zero_std loss/avg_raw_advantages loss_scale _timestamp sine""",
        ),
    ],
)
def test_the_good_direction(direction, names):
    assert [name for name in names.split() if direction_of(name) != direction] == []


def test_a_plain_loss_has_no_good_direction_beside_a_reward():
    assert direction_of("loss", ["loss", "reward"]) is None
    assert direction_of("val/loss", ["val/loss", "reward"]) == "lower"
    assert direction_of("loss", ["loss", "timing/reward"]) == "lower"


@pytest.mark.parametrize(
    ("stage", "names"),
    [
        ("data", "prompt_length/mean epoch consumed_samples"),
        (
            "rollout",
            """response_length/clip_ratio completions/clipped_ratio completions/mean_length
            rollout/response_len/mean generate/avg_num_tokens rollout/entropy num_tokens
            rollout/weight_version_max rollout/log_probs train/response_length""",
        ),
        (
            "reward",
            """reward critic/score/mean rollout/raw_reward loss/avg_final_rewards reward_std
            rewards/response_format/mean rollout/all_correct_share charts/episodic_return""",
        ),
        ("advantage", "critic/advantages/mean rollout/returns train/advantage_abs adv_std"),
        (
            "loss",
            """loss actor/pg_loss actor/ppo_kl entropy train/pg_clipfrac train/importance_weight
            train/train_rollout_logprob_abs_diff clip_ratio/region_mean rollout_corr/kl""",
        ),
        ("gradient", "grad_norm actor/grad_norm num-zeros probe/grad_norm_before_clip"),
        ("update", "learning_rate train/lr-pg_0 policy/policy_lr probe/update_norm probe/weights"),
        (None, "eval_reward val-core/gsm8k/acc/mean@1 val/loss timing_s/reward sine"),
    ],
)
def test_the_stage(stage, names):
    assert [name for name in names.split() if stage_of(name) != stage] == []


def test_counters():
    names = ["epoch", "train/step", "train/global_step", "iter", "timing/step", "loss_step"]
    assert list(filter(is_counter, names)) == names[:4]
