"""How good an exported model is on labelled data, and its calibration to a site."""
