"""What sweeps, training runs and launched jobs share: a journaled run, its controller, and elastic gangs."""
