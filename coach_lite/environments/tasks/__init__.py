"""Small tasks that show what a feature is for. A preset names one as `coach_lite.environments.tasks.MODULE:Class`."""
