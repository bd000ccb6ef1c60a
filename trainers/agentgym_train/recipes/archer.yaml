description: ArCHer with a ridge critic teaches SmolLM2-135M Twenty Questions, on two cores.
env: games/twenty-questions-v0
updates: 16
deterministic: true
model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct
  top_layers: 4
sampling:
  rendering: inline # Half the tokens of the chat template.
algorithm:
  name: archer-ridge
  groups: 64
  batch_size: 64
  actor_steps: 16
optimizer:
  lr: 1.0e-3
eval:
  every: 16
  episodes: 240
limits:
  concurrency: 240
for_env:
  games/twenty-questions-v0 without tasks:
    env.options: {objects: 8, attributes: 4, questions: 6}
    # The model starts by repeating one guess, so it is no guide, and neither are its features.
    algorithm.kl: 0.005
    algorithm.entropy_bonus: 0.05
    algorithm.entropy_decay: 16
    algorithm.ridge: 1000
    algorithm.offset_ridge: 3
