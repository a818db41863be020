"""Tasks: functions that run on leased, reused workers."""
