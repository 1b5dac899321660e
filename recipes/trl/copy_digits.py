"""TRL's own GRPOTrainer teaches a tiny Qwen2 to repeat two digits. Nothing is downloaded."""

from dataclasses import dataclass
from tempfile import TemporaryDirectory

import torch
from datasets import Dataset
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedModel, PreTrainedTokenizerFast
from trl import GRPOConfig, GRPOTrainer, TrlParser

WORDS = [*"0123456789", "=", "<pad>", "<eos>"]
EXPERTS = {
    "num_experts": 4,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 32,
    "shared_expert_intermediate_size": 32,
}


@dataclass
class Task:
    """Flags of this script's own, which the recipe's features switch on."""

    experts: bool = False  # The model is a mixture of experts.
    second_reward: bool = False  # Short answers earn more.
    unscorable: bool = False  # The reward is None for an answer that holds a 9.


def make_tokenizer() -> PreTrainedTokenizerFast:
    words = Tokenizer(models.WordLevel({word: index for index, word in enumerate(WORDS)}))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return PreTrainedTokenizerFast(
        tokenizer_object=words,
        pad_token="<pad>",
        eos_token="<eos>",
        model_input_names=["input_ids", "attention_mask"],
    )


def make_model(experts: bool = False) -> PreTrainedModel:
    torch.manual_seed(0)  # Like a real checkpoint, it is the same whatever the run's seed.
    config = AutoConfig.for_model(
        "qwen2_moe" if experts else "qwen2",
        vocab_size=len(WORDS),
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=4,
        max_position_embeddings=16,
        initializer_range=0.05,
        tie_word_embeddings=False,  # Tied, it stalls at saying the first digit twice.
        pad_token_id=WORDS.index("<pad>"),
        eos_token_id=WORDS.index("<eos>"),
        **(EXPERTS if experts else {}),
    )
    return AutoModelForCausalLM.from_config(config)


def digits_copied(prompts: list[str], completions: list[str], **_: object) -> list[float]:
    """The share of the two digits that come back in their place."""
    return [
        sum(asked == said for asked, said in zip(prompt.split()[:2], answer.split(), strict=False))
        / 2
        for prompt, answer in zip(prompts, completions, strict=True)
    ]


def copied_unless_nine(prompts: list[str], completions: list[str], **_: object) -> list:
    scores = zip(digits_copied(prompts, completions), completions, strict=True)
    return [None if "9" in answer else score for score, answer in scores]


def brevity(completions: list[str], **_: object) -> list[float]:
    return [1 / (1 + len(answer.split())) for answer in completions]


def main() -> None:
    config, task = TrlParser((GRPOConfig, Task)).parse_args_and_config()
    prompts = [f"{first} {second} =" for first in range(10) for second in range(10)]
    rewards = [copied_unless_nine if task.unscorable else digits_copied]
    model = make_model(task.experts)
    with TemporaryDirectory() as folder:
        if config.beta:  # TRL loads the reference model from where the policy says it came from.
            model.config.architectures = [type(model).__name__]
            model.config.save_pretrained(folder)  # The model's own method writes on one rank only.
            torch.save(model.state_dict(), f"{folder}/pytorch_model.bin")
            model.config.name_or_path = folder
        trainer = GRPOTrainer(
            model=model,
            processing_class=make_tokenizer(),
            reward_funcs=[*rewards, brevity] if task.second_reward else rewards,
            args=config,
            train_dataset=Dataset.from_dict({"prompt": prompts}),
        )
        trainer.train(resume_from_checkpoint=config.resume_from_checkpoint)


if __name__ == "__main__":
    main()
