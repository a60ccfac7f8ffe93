"""From a GPU's loops to LLVM IR for NVIDIA."""
