"""From a CPU's plan to structured loops over vectors."""
