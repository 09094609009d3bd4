"""The demo: a simulated plant with all nodes, and its plot and bag."""
