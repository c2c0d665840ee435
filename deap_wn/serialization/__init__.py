"""Pickling of results and of user functions, in forms that later releases and Python versions can load."""
