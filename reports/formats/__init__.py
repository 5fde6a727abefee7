"""The document rendered as HTML, PDF, Word or separate files."""
