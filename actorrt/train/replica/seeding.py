"""Seeds the global generators from where training is, so that it does not matter which rank is there."""

import hashlib
import random
import sys

import torch


def seed_generators(seed: int, step: int, place: int | str) -> None:
    """`place` is a part's number, or names another stretch of the step."""
    digest = hashlib.blake2b(f"{seed} {step} {place}".encode(), digest_size=20).digest()
    random.seed(int.from_bytes(digest[:8]))
    torch.default_generator.manual_seed(int.from_bytes(digest[8:16]))  # Far quicker than `torch.manual_seed`.
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed_all(int.from_bytes(digest[8:16]))
    if "numpy" in sys.modules:
        sys.modules["numpy"].random.seed(int.from_bytes(digest[16:]))
