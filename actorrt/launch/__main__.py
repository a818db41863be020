import sys

from actorrt._util.startup import lasting_imports

with lasting_imports():
    from actorrt.launch.main import main

sys.exit(main(sys.argv[1:]))
