"""Thin commands. Each imports what it needs in its body, so that `--help` stays quick."""
