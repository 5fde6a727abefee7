"""Child processes, in which users' code can hang or crash without harm."""
