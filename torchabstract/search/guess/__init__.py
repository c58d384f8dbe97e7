"""All that only guesses: multipliers, splits and witnesses. A mistake here costs time and never soundness."""
