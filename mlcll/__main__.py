from mlcll.cli.main import main

main()
