"""Takes a compaction through its steps."""


def compact(journal, records, meanwhile=()):
    """After each step, one of the batches in `meanwhile` is appended. Returns the records of those."""
    appended, batches = [], iter(meanwhile)
    for slow_work in journal.compact(records):
        if slow_work:
            slow_work()
        journal.append(batch := next(batches, []))
        appended += batch
    return appended
