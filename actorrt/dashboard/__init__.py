"""Runs and clusters as plain data, and the web page and reports that show them."""
