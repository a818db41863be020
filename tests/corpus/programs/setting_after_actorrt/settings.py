DATASET = "toy"
DEBUG = True
