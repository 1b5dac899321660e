"""Stable-Baselines3's PPO on CartPole, as its quick start has it, logging to CSV."""

import argparse

from stable_baselines3 import PPO
from stable_baselines3.common.logger import configure

parser = argparse.ArgumentParser()
for name in ("seed", "updates", "steps-per-update"):
    parser.add_argument(f"--{name}", type=int, required=True)
parser.add_argument("--lr", type=float, required=True)
parser.add_argument("--out", required=True)
args = parser.parse_args()

model = PPO(
    "MlpPolicy", "CartPole-v1", args.lr, args.steps_per_update, seed=args.seed, device="cpu"
)
model.set_logger(configure(args.out, ["csv"]))
model.learn(args.updates * args.steps_per_update)
