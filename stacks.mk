# Opt-in targets that run the outside stacks as far as a CPU allows. See docs/reference/stacks.md.
#
#   make stacks-test                                   verl and Stable-Baselines3, from PyPI
#   make stacks-test STACKS=skyrl SKYRL_DIR=../SkyRL   a stack in your own checkout
#
# The others are nemo-rl (NEMO_RL_DIR), slime (SLIME_DIR, SLIME_MEGATRON_DIR) and miles (MILES_DIR,
# MILES_MEGATRON_DIR). A checkout is only read. NeMo-RL needs STACK_PYTHON to be 3.13, and SkyRL
# 3.12 or later. An environment that is already in STACK_VENVS, such as conda's, is added to.
# slime's Megatron-LM is at the commit in its Dockerfile, with its patches, and miles' is its fork.

STACKS ?= verl sb3
STACK_VENVS ?= .venv-stacks
STACK_PYTHON ?= $(PYTHON)
STACK_TESTS = tests/stacks/outside
# verl's release holds all that the stack asks of a checkout.
VERL_DIR ?= $(wildcard $(abspath $(STACK_VENVS))/verl/lib/python*/site-packages)
STACK_FOLDERS = STACK_VENVS VERL_DIR NEMO_RL_DIR SKYRL_DIR \
	SLIME_DIR SLIME_MEGATRON_DIR MILES_DIR MILES_MEGATRON_DIR

.PHONY: stacks-setup stacks-test

stacks-setup: $(STACKS:%=$(STACK_VENVS)/%/.installed) ## Build an environment for each of STACKS

# The stacks start Ray with its defaults, so they get a network namespace that has only loopback.
stacks-test: setup stacks-setup ## Parse, log and train with each of STACKS
	$(foreach name,$(STACK_FOLDERS),$(if $($(name)),$(name)=$(abspath $($(name))))) \
	unshare --map-root-user --net sh -c 'ip link set lo up && exec "$$@"' -- \
	$(BIN)/pytest --verbose $(STACK_TESTS) -k '$(subst $() ,] or [,[$(strip $(STACKS))])'

# The stacks' declared dependencies include CUDA kernels, so those that they import are listed
# instead. A line that starts with "#alone " names packages to install without theirs.
$(STACK_VENVS)/%/.installed: $(STACK_TESTS)/requirements/%.txt
	test -x $(@D)/bin/python || $(STACK_PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --no-compile --requirement $<
	sed -n 's/^#alone //p' $< | xargs -r $(@D)/bin/python -m pip install --quiet --no-compile --no-deps
	touch $@
