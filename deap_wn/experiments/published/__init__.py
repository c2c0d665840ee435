"""Published results that the studies are compared with."""
