# Opt-in targets that run the real SGLang server on a CPU. See docs/how/trainer.md.

SGLANG_VENV ?= .venv-sglang
SGLANG_READY = $(SGLANG_VENV)/.installed

# One of the server's ports listens on every interface whatever --host says, so it and the trainer
# get a network namespace that has only loopback.
WITH_SGLANG = SGLANG_PYTHON=$(abspath $(SGLANG_VENV))/bin/python \
	unshare --map-root-user --net sh -c 'ip link set lo up && exec "$$@"' --

.PHONY: sglang-setup sglang-test sglang-pictures sglang-record

sglang-setup: $(SGLANG_READY) ## Build SGLang's own environment (6 GB)

sglang-test: setup $(SGLANG_READY) ## Train against a real SGLang server
	$(WITH_SGLANG) .venv/bin/converge run gsm8k-sglang-cpu

# SGLang's loader of vision towers asks for an accelerator, so that one line is pointed at the CPU.
sglang-pictures: setup $(SGLANG_READY) ## Train SmolVLM on CLEVR against it (a download of 500 MB)
	sed -i 's/device=get_device(),/device="cpu",/' \
		$(SGLANG_VENV)/lib/python*/site-packages/sglang/srt/models/transformers.py
	.venv/bin/hf download HuggingFaceTB/SmolVLM-256M-Instruct --exclude 'onnx/*'
	HF_HUB_OFFLINE=1 $(WITH_SGLANG) .venv/bin/converge run smolvlm-short --seed 1 \
		--set params.parts.sampler=sglang \
		--set max_steps=1 --set params.rollout.prompts=1 --set params.rollout.group_size=2

sglang-record: setup $(SGLANG_READY) ## Record the server's answers again, for the tests' stand-in
	$(WITH_SGLANG) .venv/bin/python tests/trainer/record_sglang.py

# SGLang's declared dependencies are CUDA kernels, so those that it imports are listed instead.
$(SGLANG_READY):
	python3 -m venv $(SGLANG_VENV)
	$(SGLANG_VENV)/bin/pip install --quiet --no-compile \
		torch==2.14.1 torchvision==0.29.1 transformers==5.19.0 tokenizers==0.23.2 \
		openai==2.8.0 openai-harmony==0.0.4 soundfile==0.13.1 \
		aiohttp blake3 dill einops fastapi gguf IPython jsonschema loguru meteorjson msgspec \
		partial_json_parser prometheus-client protobuf psutil pybase64 python-multipart pyzmq \
		requests scipy sentencepiece setproctitle tiktoken uvicorn uvloop xxhash zstandard
	$(SGLANG_VENV)/bin/pip install --quiet --no-compile --no-deps \
		sglang==1.0.1 apache-tvm-ffi==0.1.11 compressed-tensors==0.18.0 xgrammar==0.2.9
	touch $@
