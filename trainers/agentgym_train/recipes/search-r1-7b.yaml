# docs/gpus.md has the memory. No GPU has run this yet.
description: Search-R1 with a 7B model on 8 GPUs of 80 GB, which vLLM and the learner take in turns.
base: search-r1
hardware: 8xH100
model:
  name: Qwen/Qwen2.5-7B
vllm:
  gpus: 8
  share: true
  memory: 0.45
cluster:
  ranks: 8
  workers: 8
limits:
  concurrency: 1280
