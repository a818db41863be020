"""The life cycle that every kind of run shares: its records, ledger, controller, client and summary."""
