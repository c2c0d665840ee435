"""The compiled stack machine, which encodes trees and computes their values, derivatives and bounds."""
