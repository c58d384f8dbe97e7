"""The parts of compare.py: the cases, the contenders, and what is made of their results."""
