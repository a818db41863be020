import sys

from actorrt.launch.main import main

sys.exit(main(sys.argv[1:]))
