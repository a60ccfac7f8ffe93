"""From a CPU's loops to LLVM IR text."""
