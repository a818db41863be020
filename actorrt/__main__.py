from actorrt.cli.main import main

main(prog_name="actorrt")
