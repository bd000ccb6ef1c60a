"""A chat API for programs that know nothing of us, in OpenAI's and Anthropic's forms."""
