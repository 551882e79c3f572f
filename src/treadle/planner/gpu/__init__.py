"""Schedules for GPUs: which stages share a kernel, the families of schedules for one, and their model."""
