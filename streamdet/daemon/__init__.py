"""The long-running service: sockets, threads, clocks and signals around the engine."""
