from catsieve.cli import main

main(prog_name="catsieve")
