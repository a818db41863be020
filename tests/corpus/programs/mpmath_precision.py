from mpmath import mp, sqrt

from comparing import compare

mp.dps = 40

compare(lambda config: (str(sqrt(2)), mp.dps))
