from luminal.cli import main

main()
