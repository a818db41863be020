"""All pickling: values, exceptions, and the functions and classes that a script defines."""
