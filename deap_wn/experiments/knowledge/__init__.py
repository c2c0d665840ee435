"""Studies of prior knowledge: a known form, shape constraints, or a form shared by groups."""
