"""What to ask next, and how good the tagger is."""
