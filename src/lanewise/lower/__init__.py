"""From a plan to structured loops over vectors."""
