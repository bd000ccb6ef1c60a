description: ARPO with replayed successes teaches SmolLM2-135M search from a weak start, on two cores.
base: search
updates: 20
warmup:
  episodes: 40
algorithm:
  name: arpo-replay
  groups: 8
  group_size: 4
  rehearse: 16 # The paper's rule has 0 here, and a weight of 1.
  unsolved_weight: 8
eval:
  episodes: 100
for_env:
  "*":
    env.pool: 48 # Replay needs tasks that come again.
