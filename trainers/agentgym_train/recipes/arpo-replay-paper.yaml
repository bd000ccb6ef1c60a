# The settings of dvlab-research/ARPO, on a text task. docs/methods/arpo-replay.md has the differences.
description: ARPO with replay and task selection, at the paper's settings. Needs 8 GPUs of 80 GB.
hardware: 8xH100
vllm: {gpus: 8, share: true, memory: 0.45}
cluster: {ranks: 8}
env:
  id: search/qa-v0
  options: {max_turns: 15}
updates: 60
model:
  name: Qwen/Qwen2.5-7B-Instruct
  lora_rank: 0
sampling:
  temperature: 1.0
  max_context: 32768
algorithm:
  name: arpo-replay
  groups: 32
  group_size: 8
  store: 8
  select_tries: 16
  format_penalty: 0.5
  clip_low: 0.2
  clip_high: 0.3
  kl: 0.0
  log_kl: false
optimizer:
  lr: 1.0e-6
eval:
  episodes: 512
limits:
  concurrency: 256
for_env:
  "*":
    env.pool: 384 # Replay needs tasks that come again.
  search/qa-v0:
    eval.sets.test: {}
  search/qa-v0 without tasks:
    env.options.hops: 6
