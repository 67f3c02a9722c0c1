"""One file for each family of operators. Importing a file registers its definitions."""
