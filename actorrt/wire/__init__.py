"""Authenticated msgpack RPC over Unix and TCP sockets."""
