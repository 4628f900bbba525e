"""Agents build targets and objectives. They know nothing of logging, files or the compiler."""
