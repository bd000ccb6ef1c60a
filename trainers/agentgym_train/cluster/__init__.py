"""Running on Ray: rollout workers, environment pools and the learner's ranks."""
