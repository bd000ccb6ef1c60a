description: SmolLM2-135M learns what to file, and to read it back (Memex), on two cores.
base: supo
env:
  options: {length: 2, lines: 3, early: 0.5}
context:
  name: indexed
  max_summaries: null # The teacher compresses at random, so a long task would meet any limit.
warmup:
  episodes: 270
algorithm:
  mask_truncated: false
for_env:
  games/recall-v0:
    sampling.max_new_tokens: 10
    context:
      tokens: 140
      reserve: 44
      threshold: 96
      recall_chance: 0.8
      guide: "" # The warm-up shows the calls, so the prompt need not.
      instruction: "Compress:"
      max_summaries: 2
    eval.context.max_summaries: 2
    limits.max_turns: 12
