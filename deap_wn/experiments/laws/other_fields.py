"""Thirty formulas from outside Feynman's lectures, in their usual units and ranges.

They are not held out: the search was tuned on two of them.
"""

from .problem import Sampler, integer, log_uniform, uniform

FormulaSpec = tuple[str, dict[str, Sampler]]

# fmt: off
_CHEMISTRY: dict[str, FormulaSpec] = {
    "Arrhenius": ("A*exp(-Ea/(8.314*T))",
                  {"A": log_uniform(1e9, 1e10), "Ea": uniform(45e3, 55e3), "T": uniform(320, 380)}),
    "Nernst": ("E0 - 8.617e-5*T*log(Q)/z",
               {"E0": uniform(0.1, 0.8), "T": uniform(275, 360), "Q": log_uniform(1e-4, 1e4), "z": integer(1, 4)}),
    "van_der_Waals": ("0.08314*T/(V - 0.0427) - 3.64/V**2", {"T": uniform(310, 500), "V": log_uniform(0.08, 1)}),
    "Debye_Hueckel": ("-0.509*z**2*sqrt(s)/(1 + 3.29*a*sqrt(s))",
                      {"z": integer(1, 4), "s": uniform(0.001, 0.1), "a": uniform(0.3, 0.9)}),
    "BET_isotherm": ("vm*c*x/((1 - x)*(1 - x + c*x))",
                     {"vm": uniform(10, 50), "c": uniform(5, 100), "x": uniform(0.02, 0.6)}),
    "Antoine": ("exp(16.387 - 3885.7/(t + 230.17))", {"t": uniform(0, 200)}),
    "Kohlrausch": ("L0 - K*sqrt(c)", {"L0": uniform(90, 150), "K": uniform(80, 200), "c": uniform(0.001, 0.1)}),
}
_BIOLOGY: dict[str, FormulaSpec] = {
    "competitive_inhibition": ("Vmax*S/(Km*(1 + C/Ki) + S)",
                               {"Vmax": uniform(20, 100), "S": log_uniform(0.5, 50), "Km": uniform(1, 8),
                                "C": uniform(0, 10), "Ki": uniform(1, 5)}),
    "Hill": ("100*p**2.7/(p50**2.7 + p**2.7)", {"p": uniform(5, 100), "p50": uniform(20, 35)}),
    "von_Bertalanffy": ("L*(1 - exp(-k*(t + 0.5)))",
                        {"L": uniform(40, 120), "k": uniform(0.1, 0.5), "t": uniform(0, 15)}),
    "Ricker": ("N*exp(r*(1 - N/K))", {"N": uniform(10, 1500), "r": uniform(0.3, 2), "K": uniform(400, 1000)}),
    "Du_Bois": ("0.007184*W**0.425*H**0.725", {"W": uniform(10, 120), "H": uniform(80, 200)}),
    "Jukes_Cantor": ("-0.75*log(1 - 4*p/3)", {"p": uniform(0.01, 0.7)}),
    "Goldman": ("26.7*log((Ko + b*145)/(Ki + b*12))",
                {"Ko": uniform(2, 20), "Ki": uniform(100, 160), "b": uniform(0.01, 0.5)}),
}
_ENGINEERING: dict[str, FormulaSpec] = {
    "Dittus_Boelter": ("0.023*Re**0.8*Pr**0.4", {"Re": log_uniform(1e4, 1e6), "Pr": log_uniform(0.7, 160)}),
    "heat_exchanger": ("UA*(d1 - d2)/log(d1/d2)",
                       {"UA": uniform(500, 3000), "d1": uniform(30, 120), "d2": uniform(3, 25)}),
    "Ergun": ("0.15*u*(1 - f)**2/(f**3*d**2) + 1750*u**2*(1 - f)/(f**3*d)",
              {"u": uniform(0.005, 0.05), "f": uniform(0.35, 0.55), "d": uniform(0.002, 0.01)}),
    "fin": ("sqrt(2*h*k*t)*tanh(L*sqrt(2*h/(k*t)))",
            {"h": uniform(20, 200), "k": uniform(40, 400), "t": uniform(0.001, 0.004), "L": uniform(0.02, 0.1)}),
    "Shannon_Hartley": ("B*log(1 + S/N)/log(2)",
                        {"B": uniform(1e6, 2e7), "S": log_uniform(1e-12, 1e-10), "N": log_uniform(1e-12, 1e-11)}),
    "cantilever": ("4*F*L**3/(Y*b*h**3)",
                   {"F": uniform(100, 1000), "L": uniform(0.5, 2), "Y": uniform(7e10, 2.1e11),
                    "b": uniform(0.02, 0.08), "h": uniform(0.05, 0.12)}),
    "series_phase": ("atan((w*L - 1/(w*C))/R)",
                     {"w": uniform(500, 2000), "L": uniform(0.05, 0.2), "C": uniform(5e-6, 2e-5),
                      "R": uniform(50, 200)}),
}
_ECONOMICS: dict[str, FormulaSpec] = {
    "annuity": ("P*r/(1 - (1 + r)**-n)", {"P": uniform(5e4, 5e5), "r": uniform(0.01, 0.12), "n": integer(5, 31)}),
    "order_quantity": ("sqrt(2*D*K/h)", {"D": log_uniform(1e3, 1e5), "K": uniform(20, 200), "h": uniform(0.5, 10)}),
    "constant_elasticity": ("A*(0.35*K**0.4 + 0.65*L**0.4)**2.5",
                            {"A": uniform(0.8, 2), "K": uniform(10, 500), "L": uniform(10, 500)}),
    "Gordon_growth": ("D*(1 + g)/(r - g)", {"D": uniform(0.5, 5), "g": uniform(0, 0.05), "r": uniform(0.07, 0.14)}),
}
_GEOSCIENCE: dict[str, FormulaSpec] = {
    "Manning": ("(b*h/(b + 2*h))**(2/3)*sqrt(S)/n",
                {"b": uniform(1, 10), "h": uniform(0.3, 4), "S": log_uniform(1e-4, 1e-2), "n": uniform(0.012, 0.04)}),
    "wind_profile": ("u*log((z - d)/z0)/0.41",
                     {"u": uniform(0.1, 0.8), "z": uniform(12, 60), "d": uniform(0, 9), "z0": log_uniform(0.03, 1)}),
    "wind_chill": ("13.12 + 0.6215*T + (0.3965*T - 11.37)*v**0.16", {"T": uniform(-40, 10), "v": uniform(5, 80)}),
    "solar_zenith": ("sin(lat)*sin(dec) + cos(lat)*cos(dec)*cos(hour)",
                     {"lat": uniform(-1.1, 1.1), "dec": uniform(-0.41, 0.41), "hour": uniform(-1.6, 1.6)}),
    "Horton": ("fc + (f0 - fc)*exp(-k*t)",
               {"fc": uniform(3, 25), "f0": uniform(50, 200), "k": uniform(1, 5), "t": uniform(0, 1.5)}),
}
# fmt: on

OTHER_FIELDS = _CHEMISTRY | _BIOLOGY | _ENGINEERING | _ECONOMICS | _GEOSCIENCE
