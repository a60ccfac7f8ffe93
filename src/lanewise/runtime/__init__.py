"""Running compiled code, and the memory, constants and errors of a call."""
