"""A report as a page, a CI summary, JUnit XML or terminal output."""
