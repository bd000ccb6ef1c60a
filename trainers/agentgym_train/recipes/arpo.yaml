description: ARPO, with branches after each search result, teaches SmolLM2-135M search on two cores.
base: search
updates: 24
algorithm:
  name: arpo
  groups: 6
  group_size: 8
  rule: least-sure # The paper's is rise.
  draws: 8
  branch_after: any # Where there may be no tool.
eval:
  episodes: 100
for_env:
  search/*, code/*, tools/*:
    algorithm.branch_after: tool
