"""The report's tables, in HTML, Markdown and LaTeX."""
