"""The primitives of a block schedule, one family in each module. Each checks first and rewrites last."""
