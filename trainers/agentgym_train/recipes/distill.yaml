description: On-policy distillation on two cores. It trains a teacher by GRPO, then a student from it.
base: search
updates: 20
algorithm:
  name: distill
  groups: 8
  group_size: 1
  teacher_training: # Unless algorithm.teacher or teacher_url names one.
    updates: 30
    algorithm: {groups: 6, group_size: 8, log_kl: false}
    optimizer: {lr: 3.0e-4, lr_warmup: 3}
optimizer:
  lr: 6.0e-4
  lr_warmup: 0
