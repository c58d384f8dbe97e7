"""All that an upper bound rests on, besides the activations and the region. It computes in float64.

Whatever it takes from `guess` (multipliers, splits) may be any numbers at all without making a bound wrong.
"""
