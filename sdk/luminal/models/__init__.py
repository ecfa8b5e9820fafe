"""Model definitions, and how the folders that they are published in become bundles."""
