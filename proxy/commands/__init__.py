"""The `elbowroom` command. `cli` parses the arguments, and each subcommand has a module or a folder here."""
