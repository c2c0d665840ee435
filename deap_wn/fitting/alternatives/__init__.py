"""Alternative structures for a formula that fits well but may only approximate the ground truth."""
