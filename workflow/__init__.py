"""Test a statistical analysis on simulated trials before you trust it."""
