from catsieve.cli import start

start()
