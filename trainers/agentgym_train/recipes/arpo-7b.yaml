# docs/gpus.md has the memory. No GPU has run this yet.
description: ARPO with a 7B model on 8 GPUs of 80 GB. Four sample while the other four learn.
base: arpo-paper
staleness: 1
vllm:
  gpus: 4
  tensor_parallel: 2
  share: false
  memory: 0.9
cluster:
  ranks: 4
  workers: 8
limits:
  concurrency: 512
