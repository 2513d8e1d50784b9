"""Dynamic Resource Allocation, as amounts that nodes have and pods ask for."""
