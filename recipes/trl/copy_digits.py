"""TRL's own GRPOTrainer teaches a tiny Qwen2 to repeat two digits. Nothing is downloaded."""

import torch
from datasets import Dataset
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast, Qwen2Config, Qwen2ForCausalLM
from trl import GRPOConfig, GRPOTrainer, TrlParser

WORDS = [*"0123456789", "=", "<pad>", "<eos>"]


def make_tokenizer() -> PreTrainedTokenizerFast:
    words = Tokenizer(models.WordLevel({word: index for index, word in enumerate(WORDS)}))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>", eos_token="<eos>")


def make_model() -> Qwen2ForCausalLM:
    torch.manual_seed(0)  # Like a real checkpoint, it is the same whatever the run's seed.
    config = Qwen2Config(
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
    )
    return Qwen2ForCausalLM(config)


def digits_copied(prompts: list[str], completions: list[str], **_: object) -> list[float]:
    """The share of the two digits that come back in their place."""
    return [
        sum(asked == said for asked, said in zip(prompt.split()[:2], answer.split(), strict=False))
        / 2
        for prompt, answer in zip(prompts, completions, strict=True)
    ]


def main() -> None:
    (config,) = TrlParser(GRPOConfig).parse_args_and_config()
    prompts = [f"{first} {second} =" for first in range(10) for second in range(10)]
    trainer = GRPOTrainer(
        model=make_model(),
        processing_class=make_tokenizer(),
        reward_funcs=digits_copied,
        args=config,
        train_dataset=Dataset.from_dict({"prompt": prompts}),
    )
    trainer.train(resume_from_checkpoint=config.resume_from_checkpoint)


if __name__ == "__main__":
    main()
