"""Active learning: which yes/no question to ask next, of a person or of a language model.

Start at `session.py`, which names the parts and joins them.
"""
