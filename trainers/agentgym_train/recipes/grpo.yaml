description: GRPO with its usual defaults. Dr. GRPO, leave-one-out and DAPO are settings of it.
env: games/guess-number-v0
updates: 100
model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct
  lora_rank: 16
algorithm:
  groups: 8
  group_size: 8
  loss: ppo # Or gspo or cispo, which bring their own clip ranges.
  baseline: standardize # Dr. GRPO: mean, with aggregation: constant-length. RLOO: leave-one-out.
  dynamic_sampling: false # DAPO: true, with clip_high: 0.28.
  kl: 0.001
optimizer:
  lr: 1.0e-4 # For LoRA. Full weights want about 1.0e-6.
  lr_warmup: 5
