"""Answers for people: status, explanations and dry runs. They never change the live state."""
