"""Photos in, answers out. It stores no results and never imports torch."""
