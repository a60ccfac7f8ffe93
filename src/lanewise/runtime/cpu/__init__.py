"""Running a module in this process, on a thread pool."""
