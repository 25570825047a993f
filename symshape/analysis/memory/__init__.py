"""Memory plans: lifetimes, the live peak, layouts, and what fits a budget."""
