"""The objects that make a cluster call Berth, and that guard its annotations and gate.

`berth serve --standalone` creates them, and `make chart` writes the same ones into the chart.
"""
