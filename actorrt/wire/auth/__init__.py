"""How the two ends of a connection come to trust each other: the token, the handshake and TLS."""
