"""The self-contained page. Python fills in the tables, and the scripts draw the curves."""
