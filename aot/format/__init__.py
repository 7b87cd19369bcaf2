"""The artifact file: its layout, and the checks that come before loading it."""
