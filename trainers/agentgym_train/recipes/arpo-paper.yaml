# The rollout and reward settings of RUC-NLPIR/ARPO. docs/methods/arpo.md has the differences.
description: ARPO with search and Python, at the paper's settings. Needs 8 GPUs of 80 GB.
hardware: 8xH100
vllm: {gpus: 8, share: true, memory: 0.45}
cluster: {ranks: 8}
env:
  id: search/qa-v0
  options:
    tools: [python]
    reward: arpo
    success: exact_match
    max_turns: 8
updates: 160
model:
  name: Qwen/Qwen2.5-7B-Instruct
  lora_rank: 0
sampling:
  rendering: inline
  max_new_tokens: 1024
  max_context: 5632
algorithm:
  name: arpo
  groups: 128
  minibatches: 8
  group_size: 16
  initial: 8
  alpha: 0.5
  beta: 0.2
  threshold: 0.5
  branch_after: any # Where there may be no tool.
  credit: soft
  kl: 0.0
  log_kl: false
optimizer:
  lr: 1.0e-6
eval:
  episodes: 512
limits:
  concurrency: 256
for_env:
  search/*, code/*, tools/*:
    algorithm.branch_after: tool
  search/qa-v0:
    eval.sets.test: {}
