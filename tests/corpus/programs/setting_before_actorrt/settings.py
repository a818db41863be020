DATASET = "toy"
SPLITS = ["train"]
