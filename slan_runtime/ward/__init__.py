"""Patients carried from call to call: the store, and scoring against it."""
