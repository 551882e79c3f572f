"""Measures the planner's runners-up, and keeps what it finds: the learner, one loop, logs, winners and workers."""
