"""Parts of Python's library as plain Python, which is rewritten and traced as the user's is."""
