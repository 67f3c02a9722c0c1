"""Turns the failures of a run into findings: one for each fault, with its smallest case and its region."""
