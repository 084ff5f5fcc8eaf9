"""Speed benchmarks. Each table's module has `run(only)`, which yields a dictionary for each row."""
