"""Logged experience: its form in memory, and the files and policies that it comes from."""
