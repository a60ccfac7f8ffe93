"""From loops to LLVM IR text, or to SPIR-V."""
