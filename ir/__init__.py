"""The tensor IR. Nothing is imported here, so the runtime can take dtypes and shape rules alone."""
