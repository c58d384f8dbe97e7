"""The methods beside the search: `abstraction`, `marabou` and `milp`, each a module with a `solve`.

Nothing is imported here, because the solvers' child processes load this package and must start without torch.
"""
