"""The C maths library's prototypes, so that a call of one of its functions passes the types that it takes."""

from __future__ import annotations

_ONE_REAL = """acos acosh asin asinh atan atanh cbrt ceil cos cosh erf erfc exp exp10 exp2 expm1 fabs floor lgamma log
log10 log1p log2 logb nearbyint rint round sin sinh sqrt tan tanh tgamma trunc"""
_TWO_REALS = "atan2 copysign fdim fmax fmin fmod hypot nextafter pow remainder"

#: The parameters of each function that gives a real: r for a real of the same type, i for an int.
PARAMETERS = {
    **dict.fromkeys(_ONE_REAL.split(), "r"),
    **dict.fromkeys(_TWO_REALS.split(), "rr"),
    **{"fma": "rrr", "ldexp": "ri", "scalbn": "ri"},
}


def c_name(name: str, bits: int) -> str:
    return name + "f" * (bits == 32)


def family(name: str) -> str | None:
    """`tanh` for both `tanh` and `tanhf`; None for a name that is not in the library."""
    return next((base for base in (name, name.removesuffix("f")) if base in PARAMETERS), None)
