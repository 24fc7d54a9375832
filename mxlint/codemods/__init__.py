"""Plans for fixes that are too large for a rule's file, or that several rules share."""
