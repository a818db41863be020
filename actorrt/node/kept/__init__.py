"""Templates that outlive their program. Nothing here is imported unless `ACTORRT_KEEP_WARM` is set.

At its session's end, a template lets go of its daemon and listens on a socket. For each later daemon it forks
a *clone*, which takes the new program's streams and variables and is then an ordinary template. A clone that
has imported more is kept in its turn.
"""
