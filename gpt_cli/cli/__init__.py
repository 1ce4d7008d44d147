"""The command line, which parses arguments and prints results."""
