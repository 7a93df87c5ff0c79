"""The ward server: feeds in, risks out. It needs the `serve` extra."""
