description: DigiRL. SmolLM2-135M learns three kinds of task on the simulated phone, on two cores.
base: webagent-r1
env:
  id: gui/phone-v0
  options: {tasks: [rename-device, add-alarm, send-message], max_turns: 5}
updates: 14
model:
  top_layers: 10
warmup: {episodes: 60, batch_size: 2, lr: 1.0e-3}
algorithm:
  name: digirl
  groups: 16
  group_size: 1
  batch_size: 12
  actor_steps: 4
  offline_updates: 4
optimizer:
  lr: 2.0e-4
for_env:
  gui/phone-v0:
    algorithm.horizon: 5
  miniwob/login-user-v0:
    algorithm.horizon: 4
