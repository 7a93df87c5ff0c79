"""Published data sets and layouts, each as a thin adapter onto ordinary tables."""
