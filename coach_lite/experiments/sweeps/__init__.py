"""Many runs at once: sweeps and tuning, on this machine or on a Ray cluster."""
