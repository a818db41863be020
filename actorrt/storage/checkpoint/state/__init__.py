"""The file that `report(state=...)` makes of a rank's state. It is the same in memory and on storage."""
