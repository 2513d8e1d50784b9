"""The transitions of pods and workloads, and the events that cause them."""
