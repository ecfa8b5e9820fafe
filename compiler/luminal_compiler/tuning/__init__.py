"""Stage 5: choose the schedules, by a model of their cost and then by measured time."""
