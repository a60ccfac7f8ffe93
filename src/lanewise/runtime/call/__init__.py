"""The warm call: a native entry that checks the arguments and Python's state, and runs the code."""
