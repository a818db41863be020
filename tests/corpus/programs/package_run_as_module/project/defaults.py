MODEL = {"depth": 18, "head": {"classes": 10}}
