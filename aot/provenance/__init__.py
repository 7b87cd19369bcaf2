"""What an op's trace depends on, found without tracing it."""
