from runflat.cli.main import main

main()
