"""The process-wide settings of Python and of libraries, which travel with a program's state."""
