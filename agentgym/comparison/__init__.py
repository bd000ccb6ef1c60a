"""`agentgym compare`: two results or runs, paired by task or by training seed."""
