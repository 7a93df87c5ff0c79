"""Judging risks against outcomes."""
