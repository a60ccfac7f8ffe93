"""Runs a kernel's Python code, and watches what it reads and does.

NumPy's dispatch protocols never see `TABLE[q]`, `np.float32(x)`, `x is y` or `config.scale`. So the tracer
runs copies of the user's functions, whose bytecode shows its operands to a hook before each instruction that
looks into an object. Only arrays and run-time numbers have stand-ins. Everything else is the real object.
"""
