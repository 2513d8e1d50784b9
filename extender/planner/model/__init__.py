"""The planner's immutable values: its inputs, its outputs and its stored records."""
