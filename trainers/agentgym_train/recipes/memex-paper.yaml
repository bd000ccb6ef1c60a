# The settings of Accenture/MemexRL's launch script. docs/methods/memex.md has the differences.
description: Memex with a threshold of 8,000 tokens, at the paper's settings. Needs 8 GPUs of 80 GB.
hardware: 8xH100
vllm: {gpus: 8, share: true, memory: 0.45}
cluster: {ranks: 8}
env:
  id: games/recall-v0
  options: {length: 36, lines: 300, facts: 48, digits: 12}
model:
  name: Qwen/Qwen2.5-7B-Instruct
  lora_rank: 0
sampling:
  choices: false
  max_new_tokens: 2048
context:
  name: indexed
  tokens: 32000
  reserve: 2048
  threshold: 8000
  soft: true
  summary_characters: 1200 # Their 300 tokens, at four characters each.
  penalties: {overflow: 1.0, repeat: 0.05, format: 1.0}
algorithm:
  groups: 32
  group_size: 8
  clip_low: 0.2
  clip_high: 0.28
  kl: 0.001
  entropy_bonus: 0.002
  minibatches: 2
  dynamic_sampling: reward
  min_std: 0
optimizer:
  lr: 5.0e-6
  betas: [0.9, 0.98]
  weight_decay: 0.1
for_env:
  games/recall-v0:
    limits.max_turns: 50
