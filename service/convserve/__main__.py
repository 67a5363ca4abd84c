from convserve.cli import main

main()
