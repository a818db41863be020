"""Workers' output: capturing it, keeping it in files, and limiting what is forwarded."""
