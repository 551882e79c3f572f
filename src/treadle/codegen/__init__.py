"""Back ends: lowered loop IR to source text."""
