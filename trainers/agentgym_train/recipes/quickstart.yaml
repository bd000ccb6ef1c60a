description: SmolLM2-135M learns binary search by RL alone, in minutes on two cores.
env: games/guess-number-v0
updates: 100
deterministic: true
model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct
  lora_rank: 16
  top_layers: 6
algorithm:
  groups: 7 # One for each secret.
  group_size: 8
  baseline: mean
  entropy_bonus: 0.02
optimizer:
  lr: 5.0e-4
eval:
  every: 20
  episodes: 280
limits:
  concurrency: 280
