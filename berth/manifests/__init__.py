"""The objects that make a cluster call Berth and guard its marks.

`berth serve --standalone` creates them, and `make chart` writes the same ones into the chart.
"""
