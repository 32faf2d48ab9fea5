"""The `contrast-icl` command, with a file for each subcommand. Each parses, calls and prints."""
