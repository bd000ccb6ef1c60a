description: ARPO, with branches after search results, teaches SmolLM2-135M two-hop search on two cores.
base: search
env:
  options: {hops: 2, max_turns: 3}
updates: 24
algorithm:
  name: arpo
  groups: 4
  group_size: 8
  initial: 4
eval:
  episodes: 100
