description: DigiRL. SmolLM2-135M learns three kinds of task on the simulated phone, on two cores.
base: webagent-r1
env:
  id: gui/phone-v0
  options: {tasks: [choose-setting, delete-alarm, delete-conversation], max_turns: 4}
algorithm:
  name: digirl
  groups: 16
  group_size: 1
  batch_size: 16
  actor_steps: 4
for_env:
  gui/phone-v0, miniwob/login-user-v0:
    algorithm.horizon: 4
