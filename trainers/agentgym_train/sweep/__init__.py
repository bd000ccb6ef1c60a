"""Many runs from one command, and the table and figure that they add up to."""
