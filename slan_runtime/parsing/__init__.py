"""One cell of text to a number, a word or a time."""
