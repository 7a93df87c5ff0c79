"""What facts mean. Each rule is written here once, and both engines call it."""
