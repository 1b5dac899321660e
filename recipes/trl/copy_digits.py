"""TRL's own GRPOTrainer teaches a tiny Qwen2 to repeat two digits. Nothing is downloaded."""

from dataclasses import dataclass
from tempfile import TemporaryDirectory

import torch
from datasets import Dataset
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForSequenceClassification,
    PreTrainedModel,
    PreTrainedTokenizerFast,
)
from trl import GRPOConfig, GRPOTrainer, TrlParser

WORDS = [*"0123456789", "=", "<pad>", "<eos>"]
RARE_WORDS = [f"w{number}" for number in range(51)]  # more than transformers' default top-k
CHAT_TEMPLATE = (
    "{% for message in messages %}{{ message.content }} {{ message.tool_calls or '' }} "
    "{{ '<eos>' if message.role == 'assistant' else '=' }} {% endfor %}"
)
EXPERTS = {
    "num_experts": 4,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 32,
    "shared_expert_intermediate_size": 32,
}


@dataclass
class Task:
    """Flags of this script's own, which the recipe's features switch on."""

    lifelike: bool = False  # Prompts differ in length, and rewards from the first step on.
    experts: bool = False  # The model is a mixture of experts.
    second_reward: bool = False  # Short answers earn more.
    unscorable: bool = False  # The reward is None for an answer that holds a 9.
    reward_model: bool = False  # A model with random weights scores the answers too.
    instruct: bool = False  # It chats, has rare words, and brings sampling defaults of its own.
    tools: bool = False  # A turn that holds an odd digit calls a tool, and goes on after its reply.
    streamed: bool = False  # The data set has no length.
    environment: bool = False  # Each answer's second token counts as an environment's reply.

    @property
    def words(self) -> list[str]:
        return WORDS + RARE_WORDS * self.instruct


class ToolTokenizer(PreTrainedTokenizerFast):
    def parse_response(self, ids: list[int], **_: object) -> dict:
        """A model that knows nothing would never spell out a call."""
        text = self.decode(ids, skip_special_tokens=True)
        call = {"type": "function", "function": {"name": "hint", "arguments": {}}}
        is_call = ids[-1:] == [self.eos_token_id] and set(text) & set("13579")
        return {"role": "assistant", "content": text} | ({"tool_calls": [call]} if is_call else {})


def hint() -> str:
    """Gives a digit."""
    return "7"


def make_tokenizer(task: Task) -> PreTrainedTokenizerFast:
    indices = {word: index for index, word in enumerate(task.words)}
    words = Tokenizer(models.WordLevel(indices, unk_token="="))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer = (ToolTokenizer if task.tools else PreTrainedTokenizerFast)(
        tokenizer_object=words,
        pad_token="<pad>",
        eos_token="<eos>",
        padding_side="left",
        chat_template=CHAT_TEMPLATE,
        model_input_names=["input_ids", "attention_mask"],
    )
    if task.tools:  # TRL has a tokenizer parse the answers only if it has one of these.
        tokenizer.response_template = tokenizer.response_schema = {"type": "object"}
    return tokenizer


def make_model(task: Task, kind: type = AutoModelForCausalLM) -> PreTrainedModel:
    torch.manual_seed(0)  # Like a real checkpoint, it is the same whatever the run's seed.
    config = AutoConfig.for_model(
        "qwen2_moe" if task.experts else "qwen2",
        vocab_size=len(task.words),
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=4,
        max_position_embeddings=64,
        initializer_range=0.05,
        tie_word_embeddings=False,  # Tied, it stalls at saying the first digit twice.
        pad_token_id=WORDS.index("<pad>"),
        eos_token_id=WORDS.index("<eos>"),
        num_labels=1,
        **(EXPERTS if task.experts else {}),
    )
    return kind.from_config(config)


@torch.no_grad()
def make_instruct(model: PreTrainedModel) -> None:
    # The head has no bias, so a component that is the same for every token stands in for one.
    model.get_input_embeddings().weight[:, 0] = 1.0
    model.lm_head.weight.mul_(0.1)  # So that under any top-k, some answers end and some go on.
    model.lm_head.weight[:, 0] = 0.0
    model.lm_head.weight[len(WORDS) :, 0] = -0.8
    model.lm_head.weight[WORDS.index("<eos>"), 0] = 0.03
    model.generation_config.update(do_sample=True, temperature=0.7, top_k=20, top_p=0.8)


def make_prompts(task: Task) -> Dataset:
    ends = [" =" * count for count in range(1, 5 if task.lifelike else 2)]
    prompts = [f"{a} {b}{end}" for a in range(10) for b in range(10) for end in ends]
    if task.instruct or task.tools:
        prompts = [[{"role": "user", "content": prompt}] for prompt in prompts]
    data = Dataset.from_dict({"prompt": prompts})
    return data.to_iterable_dataset() if task.streamed else data


def words_of(text: str | list[dict[str, str]]) -> list[str]:
    return (text if isinstance(text, str) else " ".join(turn["content"] for turn in text)).split()


def digits_copied(prompts: list[str], completions: list[str], **_: object) -> list[float]:
    """The share of the two digits that come back in their place."""
    return [
        sum(
            asked == said
            for asked, said in zip(words_of(prompt)[:2], words_of(answer), strict=False)
        )
        / 2
        for prompt, answer in zip(prompts, completions, strict=True)
    ]


def digits_said(prompts: list[str], completions: list[str], **_: object) -> list[float]:
    """The share that come back in any place. Even a model that knows nothing earns some of it."""
    return [
        sum(asked in words_of(answer) for asked in words_of(prompt)[:2]) / 2
        for prompt, answer in zip(prompts, completions, strict=True)
    ]


def said_without_nine(prompts: list[str], completions: list[str], **_: object) -> list:
    scores = zip(digits_said(prompts, completions), completions, strict=True)
    return [None if "9" in words_of(answer) else score for score, answer in scores]


def brevity(completions: list[str], **_: object) -> list[float]:
    return [1 / (1 + len(words_of(answer))) for answer in completions]


def play(prompts: list, trainer: GRPOTrainer) -> dict[str, list | None]:
    """A rollout function, which marks tokens as an environment's, as tools and several turns do."""
    tokenizer = trainer.processing_class
    texts = [" ".join(words_of(prompt)) for prompt in prompts]
    batch = tokenizer(texts, padding=True, return_tensors="pt")
    output = trainer.model.generate(
        **batch, generation_config=trainer.generation_config, **trainer.generation_kwargs
    )
    rows, end = output[:, batch.input_ids.size(1) :].tolist(), tokenizer.eos_token_id
    answers = [row[: row.index(end) + 1] if end in row else row for row in rows]
    return {
        "prompt_ids": tokenizer(texts).input_ids,
        "completion_ids": answers,
        "logprobs": None,
        "env_mask": [[int(place != 1) for place in range(len(answer))] for answer in answers],
    }


def main() -> None:
    config, task = TrlParser((GRPOConfig, Task)).parse_args_and_config()
    rewards = [digits_said if task.lifelike else digits_copied]
    if task.unscorable:
        rewards = [said_without_nine]
    rewards += [brevity] * task.second_reward
    if task.reward_model:
        rewards.append(make_model(task, AutoModelForSequenceClassification))
        config.reward_weights = config.reward_weights and [*config.reward_weights, 1.0]
    model = make_model(task)
    if task.instruct:
        make_instruct(model)
    with TemporaryDirectory() as folder:
        if config.beta:  # TRL loads the reference model from where the policy says it came from.
            model.config.architectures = [type(model).__name__]
            model.config.save_pretrained(folder)  # The model's own method writes on one rank only.
            torch.save(model.state_dict(), f"{folder}/pytorch_model.bin")
            model.config.name_or_path = folder
        trainer = GRPOTrainer(
            model=model,
            processing_class=make_tokenizer(task),
            reward_funcs=rewards,
            reward_processing_classes=[make_tokenizer(task) for _ in rewards],
            args=config,
            train_dataset=make_prompts(task),
            **({"rollout_func": play} if task.environment else {}),
            **({"tools": [hint]} if task.tools else {}),
        )
        trainer.train(resume_from_checkpoint=config.resume_from_checkpoint)


if __name__ == "__main__":
    main()
