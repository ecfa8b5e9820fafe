"""`precision="fast"`. Narrower arithmetic is no equality, so it is chosen outside the e-graph."""
