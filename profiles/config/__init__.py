"""The configuration: its models, and the reading of users' files into them."""
