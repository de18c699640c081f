from locant.cli.main import main

main()
