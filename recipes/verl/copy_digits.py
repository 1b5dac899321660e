"""Writes a tiny Llama and prompts that ask it to repeat two digits, then starts verl's trainer."""

import os
from pathlib import Path

WORDS = [*"0123456789", "=", "<pad>", "<eos>"]


def compute_score(solution_str, ground_truth, **_):
    """The share of the two digits that come back in their place."""
    pairs = zip(ground_truth.split(), solution_str.split(), strict=False)
    return sum(asked == said for asked, said in pairs) / 2


def write_model(folder):
    import torch
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

    words = Tokenizer(models.WordLevel({word: index for index, word in enumerate(WORDS)}, "<pad>"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    PreTrainedTokenizerFast(
        tokenizer_object=words,
        pad_token="<pad>",
        eos_token="<eos>",
        chat_template="{% for message in messages %}{{ message.content }} {% endfor %}",
    ).save_pretrained(folder)
    torch.manual_seed(0)  # Like a real checkpoint, it is the same whatever the run's seed.
    config = LlamaConfig(
        vocab_size=len(WORDS),
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=4,
        max_position_embeddings=16,
        initializer_range=0.05,
        bos_token_id=None,
        pad_token_id=WORDS.index("<pad>"),
        eos_token_id=WORDS.index("<eos>"),
    )
    LlamaForCausalLM(config).save_pretrained(folder)


def write_prompts(path):
    import pandas

    answers = [f"{first} {second}" for first in range(4) for second in range(4)]
    rows = [
        {
            "data_source": "copy_digits",
            "prompt": [{"role": "user", "content": f"{answer} ="}],
            "reward_model": {"ground_truth": answer},
            "extra_info": {"index": index},
        }
        for index, answer in enumerate(answers)
    ]
    pandas.DataFrame(rows).to_parquet(path)


if __name__ == "__main__":
    task = Path(os.environ["CONVERGE_RUN_DIR"], "task")
    write_model(task)
    write_prompts(task / "prompts.parquet")
    # With this file in HOME, Ray does not ask a cloud's metadata service about the machine.
    (task / "ray_bootstrap_config.yaml").write_text("{}")

    from verl.trainer.main_ppo import main

    main()
