"""Sockets and wire protocols, shared by the client and the daemon."""
