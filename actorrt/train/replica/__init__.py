"""`train.Replica`: data-parallel training whose result does not depend on what fails.

Only `replica.py` can be imported without torch.
"""
