# The settings of BytedTsinghua-SIA/MemAgent's run_memory_7B.sh. docs/methods/supo.md has the differences.
description: MemAgent's overwritten memory, over eight chunks, at the paper's settings. Needs 8 GPUs of 80 GB.
hardware: 8xH100
vllm: {gpus: 8, share: true, memory: 0.45}
cluster: {ranks: 8}
env:
  id: games/recall-v0
  options: {length: 8, lines: 700, facts: 48, hint: true}
model:
  name: Qwen/Qwen2.5-7B-Instruct
  lora_rank: 0
context:
  name: overwrite
  tokens: 8192
  reserve: 1024
  chunk: 5000
algorithm:
  groups: 128
  group_size: 16
  baseline: mean
  kl: 0.001
optimizer:
  lr: 1.0e-6
