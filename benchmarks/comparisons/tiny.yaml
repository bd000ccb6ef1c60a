description: What the comparisons on tiny models share.
updates: 1000000 # A budget ends the run.
deterministic: true
model: {device: cpu, lora_rank: 0}
sampling: {rendering: inline}
limits: {concurrency: 256}
log: {checkpoint_every: 1000000, episodes_every: 0, curve: false}
