"""From functions to an artifact. Running a prebuilt op imports none of this."""
