"""`train.Replica`: data-parallel training whose result does not depend on what fails.

Only `replica.py` and `shares.py` can be imported without torch.
"""
