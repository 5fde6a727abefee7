"""From a scenario to stored rows."""
