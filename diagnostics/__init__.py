"""Pure functions of arrays and rows."""
