"""A run's inputs: all that it computes from. A resume compares their fingerprint, part by part.

The same program must give the same fingerprint in another process, with another hash seed, from a moved
folder, and with its comments changed or its lines moved. So nothing goes by a pickle, a repr or source text.
"""
