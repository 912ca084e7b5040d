"""One HTML file about a stored result, which needs no network and no display."""
