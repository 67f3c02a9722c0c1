"""The commands of `farm`. Each imports what it needs when it runs, so that `farm --help` is quick."""
