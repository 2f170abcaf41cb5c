"""Pictures and HTML pages that show what a model is given and what it makes of it."""
