"""Reports: from run directories to a page, a table and figures. Nothing here imports torch or a run's code."""
