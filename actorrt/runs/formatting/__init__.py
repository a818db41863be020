"""Users' values as text, JSON, CSV and numbers to draw."""
