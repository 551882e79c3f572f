"""The classic sketches: their analyses, their rules, and a way to fill in any sketch at random."""
