# The settings of train_ppo.sh in PeterGriffinJin/Search-R1. docs/methods/ppo.md has the differences.
description: Search-R1 with PPO, at the paper's settings. Needs a GPU of 80 GB.
base: search-r1
algorithm:
  name: ppo
  group_size: 1
  minibatches: 2 # 256 episodes each.
  gamma: 1.0
  lam: 1.0
  world_tokens: step
  critic_lr: 1.0e-5
