"""The runs under a storage, of whatever kind: listing, reading, waiting for, cancelling and removing them."""
