"""From a function to its host plan: the buffer of each value, and what is written in place."""
