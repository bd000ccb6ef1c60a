"""Environments over a socket: the server, the client, and the `runtime` option."""
