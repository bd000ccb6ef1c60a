# The settings of train_grpo.sh in PeterGriffinJin/Search-R1, which ran on eight GPUs.
# The questions are the made-up world's. docs/reference/search.md shows how to use NQ and Wikipedia.
description: Search-R1 with GRPO. Results are spliced into one response. Needs a GPU of 80 GB.
hardware: H100
env:
  id: search/qa-v0
  options:
    top_k: 3
    max_turns: 3 # Two turns to search, and a last one to answer.
    prompt: |-
      Work out the answer to the question below. Reason inside <think> and </think>, at the start and after each new finding. To look something up, write <search> query </search>, and the best passages will follow inside <information> and </information>. You can search more than once. When you know the answer, give just that, as in <answer> Lisbon </answer>.
      Question: {question}
updates: 1005
model:
  name: Qwen/Qwen2.5-3B
  lora_rank: 0
  cache_mb: 4096
sampling:
  rendering: inline
  temperature: 1.0
  max_new_tokens: 500
  max_observation_tokens: 500
  max_context: 4096
algorithm:
  groups: 512
  group_size: 5
  minibatches: 10 # 256 episodes each.
  baseline: standardize
  aggregation: token-mean
  dual_clip: null
  kl: 0.001
  entropy_bonus: 0.001
optimizer:
  lr: 1.0e-6
  lr_warmup: 286
eval:
  every: 50
  episodes: 512
  temperature: 0
log:
  checkpoint_every: 100
for_env:
  search/qa-v0:
    eval.sets.test: {}
