from flatview.cli.main import main

main()
