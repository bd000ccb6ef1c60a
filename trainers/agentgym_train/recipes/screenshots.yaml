description: SmolVLM-256M learns to name a figure from marked screenshots alone, on two cores.
env:
  id: miniwob/identify-shape-v0
  options: {max_turns: 1}
updates: 120
model:
  name: HuggingFaceTB/SmolVLM-256M-Instruct
  top_layers: 8
sampling:
  image_options: {do_image_splitting: false} # One tile of 64 tokens, and not 13 or more.
context:
  name: latest
  images: 2
algorithm:
  groups: 8
  group_size: 8
  entropy_bonus: 0.1 # Or it settles on one answer before it has learned to look.
  log_kl: false
optimizer:
  lr: 2.0e-4
eval:
  every: 0
  episodes: 100
limits:
  concurrency: 8
for_env:
  "*":
    env.pool: 100 # A screenshot that comes again passes through the trained layers only.
  miniwob/*, web/*, gui/*:
    env.options: {observe: screenshot, marks: true}
