"""Work on whole runs: presets, sweeps, tuning, reports and export."""
