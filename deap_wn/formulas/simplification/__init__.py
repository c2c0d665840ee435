"""Simplification of formulas, in two stages.

`identities` and `display_form` preserve a formula's values on every input, so they apply to fitted models.
`normal_form` and `rewriting` use the signs of the training rows, so their result must be verified on those rows.
"""
