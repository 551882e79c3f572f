"""Processes that build and time candidates, so that a bad one can harm only itself."""
