args = None
