"""Which question next, the answer log, the sheet and the page."""
