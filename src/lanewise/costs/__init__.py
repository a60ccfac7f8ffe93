"""The cost tables: rates, and every number that tunes a plan. Nothing is timed while compiling."""
