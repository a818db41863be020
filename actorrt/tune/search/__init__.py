"""Search spaces, and the searchers that draw configurations from them."""
