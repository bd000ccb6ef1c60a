description: SmolLM2-135M learns which sentences to keep in its summaries (SUPO), on two cores.
env:
  id: games/recall-v0
  options: {length: 3, lines: 4, facts: 3, early: 0.4, digits: 2, prompt: Remember each code.}
updates: 16
deterministic: true
model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct
  top_layers: 12
sampling:
  rendering: inline
context:
  name: summary
  tokens: 1024
  reserve: 128
  max_summaries: 7
  teacher: format # It copies random sentences, so what to keep is left to RL.
warmup:
  source: expert
  episodes: 210
  batch_size: 3
  lr: 2.0e-3
  lr_decay: true
algorithm:
  groups: 4
  group_size: 6
  clip_high: 0.28
  mask_truncated: true
  log_kl: false
optimizer:
  lr: 5.0e-4
  lr_warmup: 2
eval:
  every: 0
  episodes: 60
  context: {max_summaries: null}
for_env:
  games/recall-v0:
    sampling: {system: Read., max_new_tokens: 4}
    context: {tokens: 131, reserve: 30, instruction: "Sum up:"}
