"""Complex numbers. They have their own type while a kernel is traced, and are pairs of reals afterwards."""
