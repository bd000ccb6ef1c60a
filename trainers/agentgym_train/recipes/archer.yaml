description: ArCHer with a ridge critic teaches SmolLM2-135M Twenty Questions, on two cores.
env: games/twenty-questions-v0
updates: 28 # The policy lags behind the critic, and catches up after the bonus has gone.
deterministic: true
model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct
  top_layers: 4
sampling:
  rendering: inline # Half the tokens of the chat template.
algorithm:
  name: archer-ridge
  groups: 112
  buffer: 20000
  reader: trained
  ridge: 5
  offset_ridge: 30
  batch_size: 48
  actor_steps: 24
  actor_episodes: 224
optimizer:
  lr: 1.0e-3
  lr_warmup: 3
eval:
  every: 0
  episodes: 240
limits:
  concurrency: 240
for_env:
  games/twenty-questions-v0 without tasks:
    env.options: {objects: 8, attributes: 4, questions: 6}
    # The model starts by repeating one guess, so it is no guide. With a lower bonus, it learns to
    # guess before it has found what a question is worth.
    algorithm.kl: 0.01
    algorithm.entropy_bonus: 0.5
    algorithm.entropy_decay: 17
