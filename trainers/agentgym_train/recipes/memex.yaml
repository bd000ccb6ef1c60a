description: SmolLM2-135M learns to file facts and read them back (Memex), on two cores.
base: supo
env:
  options: {length: 5}
updates: 12
sampling:
  max_new_tokens: 10
context:
  name: indexed
  tokens: 150
  reserve: 46
  threshold: 88
  guide: "" # The warm-up shows the calls, so the prompt need not.
  instruction: "Compress:"
  max_summaries: null
warmup:
  episodes: 40
algorithm:
  groups: 3
  mask_truncated: false
eval:
  episodes: 48
limits:
  max_turns: 14
