"""Classical reconstruction models, and what is asked of any model."""
