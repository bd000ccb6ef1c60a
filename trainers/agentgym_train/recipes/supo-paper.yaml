# The settings of arXiv 2510.06727 for 4K contexts. docs/methods/supo.md has the differences.
description: SUPO with eight contexts of 4K tokens, at the paper's settings. Needs 8 GPUs of 80 GB.
hardware: 8xH100
vllm: {gpus: 8, share: true, memory: 0.45}
cluster: {ranks: 8}
env:
  id: games/recall-v0
  options: {length: 98, lines: 30, facts: 16}
updates: 100
model:
  name: Qwen/Qwen2.5-7B-Instruct
  lora_rank: 0
context:
  name: summary
  tokens: 4096
  reserve: 512
  keep_last: true # The paper drops the last exchange, and here a page cannot be read again.
  max_summaries: 7
algorithm:
  groups: 128
  group_size: 8
  clip_low: 0.2
  clip_high: 0.28
  mask_truncated: true
  kl: 0.0
  log_kl: false
optimizer:
  lr: 1.0e-6
limits:
  max_turns: 100
