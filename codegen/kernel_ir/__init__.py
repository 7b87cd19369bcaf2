"""The kernel IR and the host plan, which name no target, and what all back ends do with them."""
