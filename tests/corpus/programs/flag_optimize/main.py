# command: python -O main.py
import checks
from comparing import compare

compare(lambda config: checks.normalize([1, 3]))
