"""The public questions about a model: impact, significance and direction."""
