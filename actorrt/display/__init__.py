"""Drawing a run's summary: on a terminal, in a notebook and as figures."""
