from segue.cli import main

main(prog_name="segue")
