from gpt_cli.cli.app import main

main()
