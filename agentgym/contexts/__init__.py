"""What a policy is shown of an episode that may be longer than its window."""
